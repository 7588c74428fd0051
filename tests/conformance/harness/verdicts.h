#pragma once

#include <gtest/gtest.h>

#include "conformance/harness/calls.h"
#include "conformance/harness/reference.h"

// Judges what a back end did. A failure names the first wrong element.
namespace conformance {

// Each value must be its estimate, rounded once to `dtype`.
testing::AssertionResult is_rounded(const Values& actual, const Estimates& expected,
                                    int64_t columns, rowpool_dtype dtype,
                                    rowpool_rounding rounding = ROWPOOL_ROUNDING_NEAREST);

testing::AssertionResult same_bits(const Values& actual, const Values& expected);
testing::AssertionResult same_bits(const Parameters& actual, const Parameters& expected);

// A forward or a plan has just returned `status`. It must have reported the batch's bad ids or
// offsets in its back end's way, and nothing else. This clears the fault record.
testing::AssertionResult reports_faults(const Tables& tables, const Batch& batch,
                                        rowpool_operator op, rowpool_status status);

}  // namespace conformance

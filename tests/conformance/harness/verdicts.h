#pragma once

#include <gtest/gtest.h>

#include "conformance/harness/gradient_calls.h"
#include "conformance/harness/optimizer_reference.h"

// Judges what a back end did. A failure names the first wrong element.
namespace conformance {

// Each value must be its estimate, rounded once to `dtype`.
testing::AssertionResult is_rounded(const Values& actual, const Estimates& expected,
                                    int64_t columns, rowpool_dtype dtype,
                                    rowpool_rounding rounding = ROWPOOL_ROUNDING_NEAREST);

// A descriptor's output, of any type. Of an int8 one, a result that is known exactly must follow
// the recipe exactly.
testing::AssertionResult is_output(const Model& model, const Values& actual,
                                   const Estimates& expected, rowpool_dtype dtype);

// The rows and all the state.
testing::AssertionResult is_updated(const Model& model, const Parameters& actual,
                                    const UpdatedParameters& expected, rowpool_rounding rounding);

// `expected` has the rows that get a gradient. If there are none, every entry names `idle_row`.
testing::AssertionResult is_sparse_gradient(const Integers& rows, const Values& entries,
                                            const std::map<int64_t, Estimates>& expected,
                                            const Table& shape, int64_t idle_row);
testing::AssertionResult is_sparse_gradient(const Gradient& call, const RowGradients& expected);

testing::AssertionResult same_bytes(const Bytes& actual, const Bytes& expected);
testing::AssertionResult same_bits(const Values& actual, const Values& expected);
testing::AssertionResult same_bits(const Parameters& actual, const Parameters& expected);

// The faults that a back end may choose from. Empty if the offsets are sound.
using Faults = std::vector<rowpool_fault>;
Faults offset_faults_of(const Model& model, const Batch& batch, rowpool_operator op);
void add_id_faults(Faults& faults, rowpool_operator op, const Target& target, int64_t table,
                   int64_t position, int64_t id);

// A call has just returned `status`. It must have reported one of `faults` in its back end's way,
// and nothing else. This clears the fault record.
testing::AssertionResult reports_one_of(const Queue& queue, const Faults& faults,
                                        rowpool_status status);

// A forward or a plan must report the batch's bad ids, offsets or blocks in that way, or as
// repairs.
testing::AssertionResult reports_faults(const Tables& tables, const Batch& batch,
                                        rowpool_operator op, rowpool_status status);

}  // namespace conformance

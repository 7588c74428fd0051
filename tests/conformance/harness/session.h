#pragma once

#include <cstdint>
#include <string>

#include "rowpool/rowpool.h"

// What rowpool-selftest tells the suite, and learns from it.
namespace conformance {

struct Session {
  std::string only_device;  // Such as "cuda1". Empty means all.
  uint32_t seed = 0;        // Of the random problems.
};

Session& session();

// The library's latest answers of ROWPOOL_UNSUPPORTED.
struct Refusals {
  std::string unexpected;
  std::string expected;  // One that a case asked for, since the device is known to lack a type.
};

// Returns `status`. Every operator's goes through here, so that a refusal is told from a failure.
rowpool_status noted(rowpool_status status);
void expect_latest_refusal();
// Also forgets them.
Refusals take_refusals();

}  // namespace conformance

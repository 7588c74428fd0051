// The fuzz target on seeded random inputs, which needs no libFuzzer.

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "fuzz/trial.h"

namespace fuzz {
namespace {

// A trial aborts at a broken promise. This also shows that the trials get past the checks.
TEST(Fuzz, RandomCallsKeepThePromises) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<uint8_t> input(2048);
  Tally tally;
  for (int trial = 0; trial < 4000; ++trial) {
    for (uint8_t& byte : input) byte = static_cast<uint8_t>(random());
    run_trial(input.data(), input.size(), tally);
  }
  for (auto& [function, statuses] : tally) EXPECT_GT(statuses[ROWPOOL_OK], 0) << function;
  for (const std::string name : {"tables_forward", "tables_plan", "tables_update", "index_select",
                                 "embedding_forward", "embedding_backward", "quantize", "rope"}) {
    EXPECT_GT(tally["cpu rowpool_" + name][ROWPOOL_BAD_INDEX], 0) << name;
    EXPECT_GT(tally["gpu rowpool_" + name][ROWPOOL_INVALID_ARGUMENT], 0) << name;
  }
}

}  // namespace
}  // namespace fuzz

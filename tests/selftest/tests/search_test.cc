#include "selftest/tune/search.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace selftest {
namespace {

using Cost = std::function<double(double first, double second)>;

const Settings kSettings = {{"other.any.knob", {1, 2}},
                            {"op.any.first", rowpool::doublings(1, 32)},
                            {"op.any.second", rowpool::doublings(1, 16)}};
const std::vector<size_t> kSearched = {1, 2};
const Choices kBadStart = {2, 1, 16};

// The rules choose 8 and 4. `disturb` gets each sample's true time.
Bench fake_bench(const Cost& cost, const std::function<double(double)>& disturb = nullptr) {
  const auto prepare = [=](const Choices& choices) -> Timer {
    const double seconds = cost(choices[1] == rowpool::kByRule ? 8 : choices[1],
                                choices[2] == rowpool::kByRule ? 4 : choices[2]);
    return [=] { return disturb ? disturb(seconds) : seconds; };
  };
  return {prepare, 25};
}

// Each doubling away from the best costs 8%.
Cost bowl(double best_first, double best_second) {
  return [=](double first, double second) {
    return 1 + (0.08 * (std::abs(std::log2(first / best_first)) +
                        std::abs(std::log2(second / best_second))));
  };
}

TEST(Search, BringsABadStartBackAndLeavesOtherClassesAlone) {
  const Tuned tuned = search(kSettings, kSearched, kBadStart, fake_bench(bowl(8, 4)));
  EXPECT_EQ(tuned.found, (Choices{2, 8, 4}));
  EXPECT_DOUBLE_EQ(tuned.start_seconds, 1.4);
  EXPECT_EQ(tuned.rule_seconds, 1);
  EXPECT_EQ(tuned.found_seconds, 1);
  EXPECT_TRUE(tuned.is_kept);
}

TEST(Search, FindsWhatTheRulesMiss) {
  for (const Choices& start : {kBadStart, Choices{2, 0, 0}}) {
    const Tuned tuned = search(kSettings, kSearched, start, fake_bench(bowl(32, 1)));
    EXPECT_EQ(tuned.found, (Choices{2, 32, 1}));
    EXPECT_LT(tuned.found_seconds, tuned.rule_seconds);
    EXPECT_TRUE(tuned.is_kept);
  }
}

TEST(Search, ReturnsToASettingThatDependsOnAnother) {
  const Cost cost = [](double first, double second) {
    return 1 + (0.1 * std::abs(std::log2(first / second))) +
           (0.3 * std::abs(std::log2(second / 2)));
  };
  EXPECT_EQ(search(kSettings, kSearched, kBadStart, fake_bench(cost)).found, (Choices{2, 2, 2}));
}

TEST(Search, KeepsTheRulesOnATie) {
  EXPECT_FALSE(search(kSettings, kSearched, {2, 0, 0}, fake_bench(bowl(8, 4))).is_kept);
}

TEST(Search, KeepsRulesThatItCannotReachAndSaysWhatItFound) {
  const Cost needle = [](double first, double second) { return first == 8 && second == 4 ? 1 : 2; };
  const Tuned tuned = search(kSettings, kSearched, kBadStart, fake_bench(needle));
  EXPECT_EQ(tuned.found, kBadStart);
  EXPECT_EQ(tuned.found_seconds, 2);
  EXPECT_FALSE(tuned.is_kept);
}

TEST(Search, WithstandsJitterSpikesAndDrift) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::uniform_real_distribution<double> unit;
    int samples = 0;
    const auto disturb = [&](double seconds) {
      const double warming_up = 1 + (0.5 * std::exp(-++samples / 30.0));
      const double spike = unit(random) < 0.25 ? 10 * unit(random) : 0;
      return (seconds * warming_up * (0.98 + (0.04 * unit(random)))) + spike;
    };
    const Tuned tuned = search(kSettings, kSearched, kBadStart, fake_bench(bowl(8, 4), disturb));
    ASSERT_EQ(tuned.found, (Choices{2, 8, 4})) << "seed " << seed;
    ASSERT_NEAR(tuned.found_seconds / tuned.rule_seconds, 1, 0.05) << "seed " << seed;
    ASSERT_LE(samples, 25 * ((3 * 11) + 9));
  }
}

}  // namespace
}  // namespace selftest

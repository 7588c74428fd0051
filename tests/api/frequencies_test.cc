// The builders of RoPE's frequencies and tables: their values, and what they refuse.

#include <algorithm>
#include <cmath>

#include "api/refusals.h"

namespace conformance {
namespace {

using Real = long double;
constexpr Real kTurn = 6.283185307179586476925286766559L;

class FrequencyRule : public testing::Test {
 protected:
  static constexpr int kPairs = 64;

  FrequencyRule() { choose(ROWPOOL_ROPE_SCALING_NONE); }

  // A sound rule, of 128 elements and a theta of 10000.
  void choose(rowpool_rope_scaling scaling) {
    rule = {};
    rule.size = sizeof(rule);
    rule.rotary_dim = 2 * kPairs;
    rule.theta = 10000;
    rule.scaling = scaling;
    if (scaling != ROWPOOL_ROPE_SCALING_NONE) rule.factor = 8;
    if (scaling >= ROWPOOL_ROPE_SCALING_DYNAMIC_NTK) rule.original_length = 4096;
    if (scaling != ROWPOOL_ROPE_SCALING_LONGROPE) return;
    rule.short_factors = short_factors.data();
    rule.long_factors = long_factors.data();
  }

  static Real plain(int pair, Real theta = 10000) {
    return std::pow(theta, Real{-1} * pair / kPairs);
  }

  static Real blend(Real frequency, Real slowed) {
    const Real share = std::clamp<Real>(slowed, 0, 1);
    return (frequency * (1 - share)) + (frequency / 8 * share);
  }

  void expect_built(const std::function<Real(int)>& radians, double expected_amplitude = 1) {
    require_ok(build());
    for (int pair = 0; pair < kPairs; ++pair) {
      const Real error = (std::ldexp(static_cast<Real>(turns[pair]), -64) * kTurn) - radians(pair);
      EXPECT_LT(std::abs(error), (1e-14L * radians(pair)) + 1e-18L) << "pair " << pair;
    }
    EXPECT_NEAR(amplitude, expected_amplitude, 1e-14);
  }

  static void expect_positive(const std::string& name, double& field, const Call& call) {
    for (const double value : {-1.0F, NAN, INFINITY}) {
      EXPECT_INVALID(with(field, value, call), name, " is ", value,
                     "; it must be finite and above 0");
    }
  }

  rowpool_frequency_rule rule{};
  Values short_factors = Values(kPairs, 2);
  Values long_factors = Values(kPairs, 5);
  std::vector<uint64_t> turns = std::vector<uint64_t>(kPairs);
  double amplitude = 0;
  Call build = [this] { return rowpool_rope_frequencies(&rule, turns.data(), &amplitude); };
};

TEST_F(FrequencyRule, PlainLinearAndNtk) {
  expect_built([](int pair) { return plain(pair); });
  rule.amplitude = 0.5;
  expect_built([](int pair) { return plain(pair); }, 0.5);
  choose(ROWPOOL_ROPE_SCALING_LINEAR);
  expect_built([](int pair) { return plain(pair) / 8; });
  choose(ROWPOOL_ROPE_SCALING_NTK);
  expect_built([](int pair) { return plain(pair, 10000 * std::pow(8.0L, 128.0L / 126)); });
}

TEST_F(FrequencyRule, DynamicNtk) {
  choose(ROWPOOL_ROPE_SCALING_DYNAMIC_NTK);
  for (const int64_t length : {0, 100, 4096}) {
    rule.length = length;
    expect_built([](int pair) { return plain(pair); });
  }
  rule.length = 10240;  // 8 * 2.5 - 7 is 13.
  expect_built([](int pair) { return plain(pair, 10000 * std::pow(13.0L, 128.0L / 126)); });
}

TEST_F(FrequencyRule, Yarn) {
  const auto expect_blend = [&](Real first, Real last) {
    expect_built([&](int pair) { return blend(plain(pair), (pair - first) / (last - first)); },
                 1 + (0.1 * std::log(8)));
  };
  choose(ROWPOOL_ROPE_SCALING_YARN);
  expect_blend(20, 46);  // Pair 20.94 turns 32 times in 4096 positions, and pair 45.03 once.
  rule.exact_blend = 1;
  expect_blend(16 * std::log10(128 / kTurn), 16 * std::log10(4096 / kTurn));
  rule.fast_turns = rule.slow_turns = 4;  // At pair 35.39, so there is nothing to blend.
  expect_blend(35, 36);
  rule.exact_blend = 0;
  rule.fast_turns = 1e4;  // Before the first pair, and past the last element.
  rule.slow_turns = 1e-9;
  expect_blend(0, 127);
  rule.factor = 0.5;
  require_ok(build());
  EXPECT_EQ(amplitude, 1);
}

TEST_F(FrequencyRule, Llama3) {
  const auto expect_blend = [&](Real low, Real high) {
    expect_built([&](int pair) {
      const Real wavelength = kTurn / plain(pair, 500000);
      return blend(plain(pair, 500000), 1 - (((8192 / wavelength) - low) / (high - low)));
    });
  };
  choose(ROWPOOL_ROPE_SCALING_LLAMA3);
  rule.theta = 500000;
  rule.original_length = 8192;
  expect_blend(1, 4);
  rule.slow_turns = 2;
  rule.fast_turns = 16;
  expect_blend(2, 16);
  rule.fast_turns = 2;
  expect_blend(2, 2 + 1e-9L);
}

TEST_F(FrequencyRule, LongRope) {
  choose(ROWPOOL_ROPE_SCALING_LONGROPE);
  short_factors[7] = 3;
  long_factors[9] = 11;
  const double expected = std::sqrt(1.25);  // 8 is the fourth root of 4096.
  rule.length = 4096;
  expect_built([&](int pair) { return plain(pair) / short_factors[pair]; }, expected);
  rule.length = 4097;
  expect_built([&](int pair) { return plain(pair) / long_factors[pair]; }, expected);
  rule.factor = 0.5;
  expect_built([&](int pair) { return plain(pair) / long_factors[pair]; }, 1);
}

TEST_F(FrequencyRule, ALonePairAndWholeTurns) {
  choose(ROWPOOL_ROPE_SCALING_NTK);
  rule.rotary_dim = 2;
  require_ok(build());
  EXPECT_NEAR(std::ldexp(turns[0], -64), 1 / kTurn, 1e-16);
  EXPECT_EQ(turns[1], 0);
  rule.scaling = ROWPOOL_ROPE_SCALING_LINEAR;
  rule.factor = 1 / (3.25 * kTurn);
  require_ok(build());
  EXPECT_NEAR(std::ldexp(turns[0], -64), 0.25, 1e-14);
}

TEST_F(FrequencyRule, BadValuesAreRefused) {
  EXPECT_INVALID(rowpool_rope_frequencies(&rule, nullptr, &amplitude),
                 "rowpool_rope_frequencies: frequencies is NULL");
  EXPECT_INVALID(rowpool_rope_frequencies(&rule, shifted(turns.data(), 4), &amplitude),
                 "it must be aligned to 8");
  EXPECT_INVALID(rowpool_rope_frequencies(&rule, turns.data(), nullptr), "amplitude is NULL");
  EXPECT_INVALID(with(rule.rotary_dim, 0, build), "rotary_dim is 0; it must be at least 2");
  EXPECT_INVALID(with(rule.rotary_dim, 7, build), "rotary_dim is 7; it must be even");
  EXPECT_UNSUPPORTED(with(rule.rotary_dim, 65538, build),
                     "rotary_dim is 65538; the limit is 65536");
  for (const int scaling : {-1, 7}) {
    EXPECT_INVALID(with(rule.scaling, scaling, build), "scaling is ", scaling);
  }
  EXPECT_INVALID(with(rule.theta, 0, build), "theta is 0");
  expect_positive("theta", rule.theta, build);
  expect_positive("amplitude", rule.amplitude, build);

  choose(ROWPOOL_ROPE_SCALING_YARN);
  EXPECT_INVALID(with(rule.theta, 1, build), "theta is 1; for YaRN it must be above 1");
  EXPECT_INVALID(with(rule.factor, 0, build), "factor is 0");
  expect_positive("factor", rule.factor, build);
  expect_positive("fast_turns", rule.fast_turns, build);
  expect_positive("slow_turns", rule.slow_turns, build);
  EXPECT_INVALID(with(rule.slow_turns, 33, build), "fast_turns is 32, less than slow_turns, 33");

  choose(ROWPOOL_ROPE_SCALING_LONGROPE);
  EXPECT_INVALID(with(rule.original_length, 1, build),
                 "original_length is 1; it must be at least 2");
  EXPECT_UNSUPPORTED(with(rule.original_length, INT64_MAX, build), "original_length is ", INT64_MAX,
                     "; the limit is ", int64_t{1} << 56);
  EXPECT_INVALID(with(rule.length, -1, build), ": length is -1");
  EXPECT_UNSUPPORTED(with(rule.length, INT64_MAX, build), ": length is ", INT64_MAX,
                     "; the limit is ", int64_t{1} << 56);
  EXPECT_INVALID(with(rule.short_factors, nullptr, build), "short_factors is NULL");
  EXPECT_INVALID(with(rule.long_factors, nullptr, build), "long_factors is NULL");
  expect_positive("short_factors[0]", short_factors[0], build);
  expect_positive("long_factors[63]", long_factors[63], build);
  EXPECT_INVALID(with(long_factors[1], 0, build), "long_factors[1] is 0");
  EXPECT_INVALID(with(short_factors[2], 1e-320, build), "the rule gives pair 2 the frequency inf");
  EXPECT_EQ(turns, std::vector<uint64_t>(kPairs));
  EXPECT_EQ(amplitude, 0);
  expect_sized_input("rule", rule, [&](const rowpool_frequency_rule* given) {
    return rowpool_rope_frequencies(given, turns.data(), &amplitude);
  });
}

TEST_F(FrequencyRule, WhatARuleLacksIsRefused) {
  // `takers` has a letter for each scaling, in order.
  const auto expect_taken = [&](const char* name, auto& field, auto value, const char* takers) {
    for (int scaling = 0; scaling <= ROWPOOL_ROPE_SCALING_LONGROPE; ++scaling) {
      SCOPED_TRACE(text(name, " with scaling ", scaling));
      choose(scaling);
      if (takers[scaling] == 'y') {
        EXPECT_EQ(with(field, value, build), ROWPOOL_OK) << rowpool_last_error();
      } else {
        EXPECT_INVALID(with(field, value, build), name, " is set, but this scaling has none");
      }
    }
  };
  expect_taken("factor", rule.factor, 2, "nyyyyyy");
  expect_taken("original_length", rule.original_length, 2, "nnnyyyy");
  expect_taken(": length", rule.length, 2, "nnnynny");
  expect_taken("exact_blend", rule.exact_blend, 1, "nnnnynn");
  expect_taken("fast_turns or slow_turns", rule.fast_turns, 2, "nnnnyyn");
  expect_taken("fast_turns or slow_turns", rule.slow_turns, 2, "nnnnyyn");
  expect_taken("short_factors or long_factors", rule.short_factors, long_factors.data(), "nnnnnny");
  expect_taken("short_factors or long_factors", rule.long_factors, long_factors.data(), "nnnnnny");
}

using AngleTable = FrequencyRule;

TEST_F(AngleTable, IsAccurateAtTheMillionthPosition) {
  constexpr int64_t kRows = (1 << 20) + 1;
  require_ok(build());
  std::vector<float> floats(2 * kRows);
  Values doubles(2 * kRows);
  for (const int pair : {0, 1, 37}) {
    require_ok(rowpool_rope_table(&turns[pair], 2, 1.5, kRows, ROWPOOL_FLOAT32, floats.data()));
    require_ok(rowpool_rope_table(&turns[pair], 2, 1.5, kRows, ROWPOOL_FLOAT64, doubles.data()));
    for (int64_t position = 0; position < kRows; position += 512) {
      // A frequency is worked out in double precision, and that error grows with the position.
      const Real angle = position * plain(pair);
      const double tolerance = 1e-15 + (4e-16 * static_cast<double>(position));
      ASSERT_NEAR(doubles[2 * position], 1.5 * std::cos(angle), tolerance) << position;
      ASSERT_NEAR(doubles[(2 * position) + 1], 1.5 * std::sin(angle), tolerance) << position;
      for (const int64_t at : {2 * position, (2 * position) + 1}) {
        ASSERT_EQ(floats[at], static_cast<float>(doubles[at])) << position;
      }
    }
  }
}

TEST_F(AngleTable, HoldsEachRowsCosinesAndThenItsSines) {
  const uint64_t quarter_and_half[] = {uint64_t{1} << 62, uint64_t{1} << 63};
  Values table(13, 7);
  require_ok(rowpool_rope_table(quarter_and_half, 4, 2, 3, ROWPOOL_FLOAT64, table.data()));
  EXPECT_EQ(table, (Values{2, 2, 0, 0, 0, -2, 2, 0, -2, 2, 0, 0, 7}));
}

TEST_F(AngleTable, BadArgumentsAreRefused) {
  Values values(8, 7);
  const uint64_t* frequencies = turns.data();
  int64_t rotary_dim = 4;
  int64_t rows = 2;
  rowpool_dtype dtype = ROWPOOL_FLOAT64;
  void* table = values.data();
  amplitude = 1;
  const Call fill = [&] {
    return rowpool_rope_table(frequencies, rotary_dim, amplitude, rows, dtype, table);
  };
  expect_array("rowpool_rope_table: frequencies", frequencies, 8, fill);
  expect_array("table", table, 8, fill);
  EXPECT_INVALID(with(table, &turns[1], fill), ") overlaps frequencies (");
  EXPECT_INVALID(with(rotary_dim, 0, fill), "rotary_dim is 0");
  EXPECT_INVALID(with(rotary_dim, 3, fill), "rotary_dim is 3; it must be even");
  EXPECT_UNSUPPORTED(with(rotary_dim, 65538, fill), "rotary_dim is 65538");
  EXPECT_INVALID(with(rows, -1, fill), "rows is -1");
  EXPECT_UNSUPPORTED(with(rows, ROWPOOL_MAX_COUNT + 1, fill), "rows is 2147418113");
  EXPECT_INVALID(with(amplitude, 1e39, fill), "amplitude is 1e+39, too large for float32");
  expect_positive("amplitude", amplitude, fill);
  for (const rowpool_dtype bad : {ROWPOOL_FLOAT16, ROWPOOL_INT32, ROWPOOL_FLOAT8_E4M3}) {
    EXPECT_INVALID(with(dtype, bad, fill), "dtype is ", bad, "; it must be float32 or float64");
  }
  EXPECT_EQ(values, Values(8, 7));
  EXPECT_EQ(with(amplitude, 0, fill), ROWPOOL_OK);
  EXPECT_EQ(values[0], 1);
  table = nullptr;
  EXPECT_EQ(with(rows, 0, fill), ROWPOOL_OK);
}

}  // namespace
}  // namespace conformance

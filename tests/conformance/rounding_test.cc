#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Rounding);

constexpr int64_t kRows = 128;
constexpr int64_t kDim = 66;
constexpr double kElements = kRows * kDim;

// One update that adds `change` to every element of two equal tables.
struct Nudge {
  rowpool_dtype dtype;
  double start;
  double change;
  rowpool_rounding rounding = ROWPOOL_ROUNDING_STOCHASTIC;
  int64_t seed = 1;
  int64_t step = 0;

  [[nodiscard]] std::vector<Values> run(const Device& device) const {
    const Table table{kRows, kDim, dtype};
    const Tables tables(device, {{table, table}}, {ROWPOOL_OPTIMIZER_SGD, 1, 0, rounding, seed});
    tables.step.write(encode_integers(ROWPOOL_INT64, {step}));
    Batch batch{{}, {0, kRows, 2 * kRows}, Values(2 * kDim, -change)};
    for (const int64_t index : {0, 1}) {
      tables.write_rows(index, Values(kRows * kDim, start));
      for (int64_t row = 0; row < kRows; ++row) batch.ids.push_back(row);
    }
    train(tables, {batch});
    return tables.read().tables;
  }
};

// Five standard deviations of the share of successes.
double margin(double chance) { return 5 * std::sqrt(chance * (1 - chance) / kElements); }

// How often an element of `a` equals the element of `b` that is `distance` further on.
double agreement(const Values& a, const Values& b, size_t distance = 0) {
  double equal = 0;
  for (size_t index = 0; index < a.size(); ++index) {
    if (a[index] == b[(index + distance) % b.size()]) ++equal;
  }
  return equal / kElements;
}

TEST_P(Rounding, StochasticIsUnbiased) {
  struct Gap {
    rowpool_dtype dtype;
    double start;
    double to_neighbour;
  };
  const Gap gaps[] = {{ROWPOOL_FLOAT16, 1, 0x1p-10},         {ROWPOOL_FLOAT16, 1, -0x1p-11},
                      {ROWPOOL_FLOAT16, -3, -0x1p-9},        {ROWPOOL_FLOAT16, 0, 0x1p-24},
                      {ROWPOOL_FLOAT16, -0x5p-24, -0x1p-24}, {ROWPOOL_FLOAT16, 0x1p-14, -0x1p-24},
                      {ROWPOOL_BFLOAT16, 1, 0x1p-7},         {ROWPOOL_BFLOAT16, -256, 1}};
  for (const auto& [dtype, start, to_neighbour] : gaps) {
    for (const double chance : {1.0 / 64, 0.25, 0.875}) {
      SCOPED_TRACE(testing::Message()
                   << name_of(dtype) << ' ' << start << " + " << chance << " * " << to_neighbour);
      const Values rows = Nudge{dtype, start, chance * to_neighbour}.run(GetParam())[0];
      const auto moved = std::count(rows.begin(), rows.end(), start + to_neighbour);
      EXPECT_EQ(moved + std::count(rows.begin(), rows.end(), start), kRows * kDim);
      EXPECT_NEAR(static_cast<double>(moved) / kElements, chance, margin(chance));
    }
  }
}

// Steps far below the spacing, which rounding to nearest would lose. Errors that are unbiased and
// independent from step to step add up as a random walk does.
TEST_P(Rounding, ErrorsOfManyStepsHaveNoMeanAndIndependentVariances) {
  const int steps = GetParam().is_emulator() ? 6 : 200;
  constexpr double kChance = 5.0 / 128;
  for (const auto& [dtype, start, spacing] : {std::tuple{ROWPOOL_FLOAT16, 1.25, 0x1p-10},
                                              {ROWPOOL_FLOAT16, -0x1p-15, 0x1p-24},
                                              {ROWPOOL_BFLOAT16, -3.5, 0x1p-6}}) {
    SCOPED_TRACE(testing::Message() << name_of(dtype) << " from " << start);
    const Tables tables(GetParam(), {{{kRows, kDim, dtype}}}, {ROWPOOL_OPTIMIZER_SGD, 1});
    tables.write_rows(0, Values(kRows * kDim, start));
    Batch batch{Integers(kRows), {0, kRows}, Values(kDim, -kChance * spacing)};
    std::iota(batch.ids.begin(), batch.ids.end(), 0);
    for (int step = 0; step < steps; ++step) train(tables, {batch});

    // In standard deviations of one element's walk.
    const double variance = steps * kChance * (1 - kChance);
    Values errors = tables.read().tables[0];
    Values of_rows(kRows);
    Values of_columns(kDim);
    for (size_t at = 0; at < errors.size(); ++at) {
      errors[at] = (((errors[at] - start) / spacing) - (steps * kChance)) / std::sqrt(variance);
      of_rows[at / kDim] += errors[at] / std::sqrt(kDim);
      of_columns[at % kDim] += errors[at] / std::sqrt(kRows);
    }
    EXPECT_NEAR(std::accumulate(errors.begin(), errors.end(), 0.0) / kElements, 0,
                5 / std::sqrt(kElements));
    // Noise that steps, columns or rows share would multiply one of these variances.
    for (const Values* sums : {&errors, &of_rows, &of_columns}) {
      const auto count = static_cast<double>(sums->size());
      const double excess_kurtosis = count / kElements / variance;
      EXPECT_NEAR(std::inner_product(sums->begin(), sums->end(), sums->begin(), 0.0) / count, 1,
                  5 * std::sqrt((2 + excess_kurtosis) / count))
          << "of " << count << " sums";
    }
  }
}

TEST_P(Rounding, NoiseChangesWithSeedStepTableRowAndColumn) {
  for (const Nudge& halfway :
       {Nudge{ROWPOOL_FLOAT16, 1, 0x1p-11}, Nudge{ROWPOOL_BFLOAT16, 1, 0x1p-8}}) {
    const std::vector<Values> tables = halfway.run(GetParam());
    const Values& rows = tables[0];
    EXPECT_EQ(halfway.run(GetParam()), tables);
    EXPECT_NEAR(agreement(rows, tables[1]), 0.5, margin(0.5));
    for (const size_t distance : Integers{1, 2, 4, 8, 16, 32, 64, kDim, kDim + 1}) {
      EXPECT_NEAR(agreement(rows, rows, distance), 0.5, margin(0.5)) << distance;
    }
    for (const int64_t more : {int64_t{1}, int64_t{1} << 32}) {
      for (int64_t Nudge::* const field : {&Nudge::seed, &Nudge::step}) {
        Nudge other = halfway;
        other.*field += more;
        EXPECT_NEAR(agreement(rows, other.run(GetParam())[0]), 0.5, margin(0.5));
      }
    }
  }
}

TEST_P(Rounding, StochasticKeepsWhatTheTypeCanHold) {
  for (const rowpool_dtype dtype : kFloatTypes) {
    EXPECT_EQ(Nudge({dtype, 1, 0.25}).run(GetParam())[0], Values(kRows * kDim, 1.25));
    EXPECT_EQ(Nudge({dtype, 0x3p-24, 0}).run(GetParam())[0], Values(kRows * kDim, 0x3p-24));
    EXPECT_EQ(Nudge({dtype, -kInfinity, 1}).run(GetParam())[0], Values(kRows * kDim, -kInfinity));
  }
}

TEST_P(Rounding, NearestTiesToEven) {
  for (const auto& [dtype, spacing] :
       {std::pair{ROWPOOL_FLOAT16, 0x1p-10}, {ROWPOOL_BFLOAT16, 0x1p-7}}) {
    for (const auto& [spacings, rounded] : {std::pair{0.25, 0}, {0.5, 0}, {0.75, 1}, {1.5, 2}}) {
      const Nudge nudge{dtype, 1, spacings * spacing, ROWPOOL_ROUNDING_NEAREST};
      EXPECT_EQ(nudge.run(GetParam())[0], Values(kRows * kDim, 1 + (rounded * spacing)));
    }
  }
}

TEST_P(Rounding, InfinitiesNansAndSubnormalsSurviveALookup) {
  const Values special = {kInfinity, -kInfinity, kNan, 0x1p-24, -0x3p-20, 57344, 1};
  for (const rowpool_pooling pooling : kPoolings) {
    for (const rowpool_dtype dtype : kFloatTypes) {
      for (const rowpool_dtype output : kFloatTypes) {
        Values row;
        for (int column = 0; column < 43; ++column) row.push_back(special[column % special.size()]);
        const Tables tables(GetParam(), {{{1, 43, dtype}}, pooling}, {}, {output});
        tables.write_rows(0, row);
        EXPECT_TRUE(same_bits(forward(tables, {{0}, {0, 1}}), row))
            << name_of(dtype) << " to " << name_of(output);
      }
    }
  }
}

TEST_P(Rounding, SumsAreRoundedOnce) {
  // On the way, the first column passes fp16's largest number and the second its precision.
  const Tables tables(GetParam(), {{{3, 3, ROWPOOL_FLOAT16}}}, {}, {ROWPOOL_FLOAT16});
  tables.write_rows(0, {60000, 2048, 60000, 60000, 1, 60000, -60000, 1, 0});
  EXPECT_EQ(forward(tables, {{0, 1, 2}, {0, 3}}), (Values{60000, 2050, kInfinity}));
}

}  // namespace
}  // namespace conformance

// Every optimizer's rule and settings. The tester checks the rows and all the state, also of the
// rows that were not looked up.

#include <algorithm>
#include <cmath>

#include "conformance/harness/tester.h"

namespace conformance {
namespace {

class Optimizers : public testing::TestWithParam<std::tuple<Device, rowpool_optimizer_kind>> {
 protected:
  static const Device& device() { return std::get<0>(GetParam()); }
  static rowpool_optimizer_kind kind() { return std::get<1>(GetParam()); }

  // With all the arithmetic that the rule has.
  static Optimizer full_rule() {
    Optimizer rule{kind()};
    rule.weight_decay = 0.1;
    rule.max_norm = 3;
    return rule;
  }

  static Tester tester() { return Tester(device()).optimizer(full_rule()); }

  // The emulator gives each optimizer a share of the cases.
  static bool skips(int64_t index, int share) {
    return device().is_emulator() && (index + kind()) % share != 0;
  }
};

std::string name_of_case(const testing::TestParamInfo<Optimizers::ParamType>& info) {
  constexpr const char* kNames[] = {
      "sgd",  "rowwise_adagrad",      "adagrad", "adam", "partial_rowwise_adam",
      "lamb", "partial_rowwise_lamb", "lars"};
  return kNames[std::get<1>(info.param) - 1] +
         ('_' + testing::PrintToString(std::get<0>(info.param)));
}

INSTANTIATE_TEST_SUITE_P(, Optimizers,
                         testing::Combine(testing::ValuesIn(all_devices()),
                                          testing::ValuesIn(kOptimizers)),
                         name_of_case);

Values values_of(const Estimates& estimates) {
  Values values;
  for (const Estimate& estimate : estimates) values.push_back(estimate.value);
  return values;
}

// Unlike in the tester, the reference never sees the device's values, so a drift would show.
TEST_P(Optimizers, ManyStepsStayNearFloat64) {
  Optimizer rule = full_rule();
  rule.learning_rate = 0.02F;
  rule.epsilon = 1e-8;
  const Tester problem = Tester(device())
                             .optimizer(rule)
                             .table(9, 12)
                             .table(3, 7)
                             .jagged(4, 4)
                             .inexact()
                             .weighted()
                             .steps(device().is_emulator() ? 30 : 300);
  const std::vector<Tester::Step> steps = problem.make_steps();
  const std::unique_ptr<Tables> tables = problem.make_tables(steps);
  Parameters exact = tables->read();
  UpdatedParameters expected;
  for (const Tester::Step& step : steps) {
    train(*tables, step);
    expected =
        reference_update(tables->model, rule, exact, reference_gradients(tables->model, step, 0));
    exact = {{values_of(expected.tables[0]), values_of(expected.tables[1])},
             values_of(expected.row_state),
             exact.step + 1,
             values_of(expected.first_moment),
             values_of(expected.second_moment)};
  }
  for (Estimates* part : {&expected.tables.front(), &expected.tables.back(), &expected.row_state,
                          &expected.first_moment, &expected.second_moment}) {
    double largest = 0;
    for (const Estimate& element : *part) largest = std::max(largest, std::abs(element.value));
    for (Estimate& element : *part) element.error = 1e-5 * largest;
  }
  EXPECT_TRUE(is_updated(tables->model, tables->read(), expected, ROWPOOL_ROUNDING_NEAREST));
  EXPECT_EQ(tables->read().step, exact.step);
}

TEST_P(Optimizers, EveryTypePoolingAndRounding) {
  int index = 0;
  for (const rowpool_pooling pooling : kPoolings) {
    for (const rowpool_dtype gradient : kFloatTypes) {
      if (skips(++index, 4)) continue;
      Optimizer rule = full_rule();
      rule.rounding = index % 2;
      Tester problem = tester().optimizer(rule).pooling(pooling).gradient(gradient);
      for (const rowpool_dtype dtype : kFloatTypes) problem.table(25, 20, dtype);
      problem.inexact().weighted().pruned(0.1).poisoned(index % 3 == 0).steps(3).check();
    }
  }
}

TEST_P(Optimizers, EverySetting) {
  std::vector<Optimizer> rules;
  const Optimizer plain{kind()};
  const auto another = [&]() -> Optimizer& { return rules.emplace_back(plain); };
  another();
  another().max_gradient = 0.7;
  another().learning_rate = 0;
  if (plain.has_weight_decay()) another().weight_decay = 0.3;
  if (plain.has_epsilon()) {
    for (const double epsilon : {0.0, 1e-8, 2.0}) another().epsilon = epsilon;
  }
  if (plain.has_betas()) {
    for (const auto& [beta1, beta2] : {std::pair{0.0, 0.9}, {0.5, 0.0}, {0.9999, 0.999999}}) {
      another().beta1 = beta1;
      rules.back().beta2 = beta2;
    }
    for (const int64_t step : Integers{999, 1 << 24, INT32_MAX, int64_t{1} << 32}) {
      another().first_step = step;
      rules.back().beta2 = step == 999 ? 0.999 : 1 - 1e-7;
    }
  }
  if (plain.is_lars()) {
    another().momentum = 0;
    another().trust = 0;
    another().trust = 0.001;
  }
  if (plain.is_rowwise_adagrad()) {
    for (const double max_norm : {0.0, 0.01, 3.0, 1e6}) {
      another().max_norm = max_norm;
      rules.back().weight_decay = 0.3;
      rules.back().decoupled_decay = true;
    }
  }
  for (const Optimizer& rule : rules) {
    Tester(device())
        .optimizer(rule)
        .table(8, 8)
        .table(3, 37, ROWPOOL_BFLOAT16)
        .jagged(4, 3)
        .steps(2)
        .check();
  }
}

TEST_P(Optimizers, EveryWidth) {
  Integers dims = {1, 2, 3, 4, 5, 8, 12, 16, 24, 100, 2052};
  for (int64_t power = 32; power <= 1024; power *= 2) {
    dims.insert(dims.end(), {power - 1, power, power + 1, power + 4, power + 8});
  }
  for (size_t index = 0; index < dims.size(); ++index) {
    if (skips(static_cast<int64_t>(index), 4)) continue;
    for (int type = 0; type < 3; ++type) {
      if (device().is_emulator() && (index / 4 + type) % 3 != 0) continue;
      tester().table(4, dims[index], kFloatTypes[type]).bags({1, 4}).steps(2).check();
    }
  }
}

// With so few ids the workspace may be smaller than a row. With spare ones it is not.
TEST_P(Optimizers, FewIdsInVeryWideRows) {
  if (skips(0, 4)) return;
  const Tester few = tester()
                         .table(3, 70001, kFloatTypes[kind() % 3])
                         .gradient(kFloatTypes[(kind() / 3) % 3])
                         .max_gradient(kind() % 2 == 0 ? 0 : 0.7)
                         .runs({1, 0, 2})
                         .inexact()
                         .weighted()
                         .gradients()
                         .steps(2);
  EXPECT_TRUE(same_bits(few.check().parameters, Tester(few).spare_ids(64).check().parameters));
}

// A table of an odd size also leaves the moments of the later ones unaligned.
TEST_P(Optimizers, MixedWidthsAndTypesInOneDescriptor) {
  for (const Integers& dims : {Integers{4, 128, 32, 8}, {3, 64, 260, 1, 516}, {8, 1028, 16}}) {
    Tester problem = tester().bags({1, 4}).steps(2);
    for (size_t index = 0; index < dims.size(); ++index) {
      problem.table(3, dims[index], kFloatTypes[(index + kind()) % 3]);
    }
    problem.pooling(kPoolings[dims.size() % 3]).check();
  }
}

TEST_P(Optimizers, ShortMediumAndLongRunsOfOneRow) {
  int index = 0;
  for (const int64_t dim : {1, 8, 32, 130, 256, 520, 1100}) {
    if (skips(++index, 4)) continue;
    Integers hits = {1, 2, 33, 0, 250, 5};
    if (dim <= 32 || !device().is_emulator()) hits.insert(hits.end(), {700, 240, 1});
    if (dim <= 130 && !device().is_emulator()) hits.push_back(20000);
    tester().table(11, dim, kFloatTypes[index % 3]).runs(hits).steps(dim <= 130 ? 2 : 1).check();
  }
}

// In each form of the kernel, most threads head a run, and have a second entry in another.
TEST_P(Optimizers, ManyShortRunsSideBySide) {
  Integers hits(device().is_emulator() ? 90 : 2000);
  for (size_t row = 0; row < hits.size(); ++row) hits[row] = static_cast<int64_t>(1 + (row % 7));
  int index = 0;
  for (const int64_t dim : {16, 128, 130}) {
    if (skips(++index, 8)) continue;
    tester().table(static_cast<int64_t>(hits.size()), dim).runs(hits).gradients().check();
  }
}

TEST_P(Optimizers, AlignmentChangesNoBit) {
  int index = 0;
  for (const int64_t dim : {8, 32, 128, 264, 1032}) {
    if (skips(++index, 4)) continue;
    const int64_t longest = device().is_emulator() && dim > 32 ? 9 : 600;
    const rowpool_dtype dtype = kFloatTypes[(index + kind()) % 3];
    const Tester aligned = tester()
                               .table(5, dim, dtype)
                               .gradient(dtype)
                               .runs({1, longest, 0, 7})
                               .inexact()
                               .weighted()
                               .steps(2);
    const Outcome expected = aligned.check();
    for (const Tester& shifted :
         {Tester(aligned).storage_shift(1), Tester(aligned).matrix_shift(1),
          Tester(aligned).moment_shifts(1, 0), Tester(aligned).moment_shifts(0, 2)}) {
      EXPECT_TRUE(same_bits(shifted.check().parameters, expected.parameters)) << "dim " << dim;
    }
  }
}

// FBGEMM gives NaN for some of these, and its LAMB and LARS never move a row of zeros.
TEST_P(Optimizers, ZeroRowsAndZeroGradients) {
  for (const double decay : {0.0, 0.25}) {
    for (const double epsilon : {0.0, 0x1p-126, 1e-8}) {
      Optimizer rule = full_rule();
      rule.weight_decay = decay;
      rule.epsilon = epsilon;
      const Tables tables(device(), {{{4, 2}}}, rule);
      tables.write_rows(0, {0, 0, 0, 0, 1, -2, 1, 0});
      const Batch batch{{0, 1, 2, 3}, {0, 1, 2, 3, 4}, {0, 0, 3, 0, 0, 0, 0, 3}};
      for (int step = 0; step < 2; ++step) {
        const UpdatedParameters expected = reference_update(
            tables.model, rule, tables.read(), reference_gradients(tables.model, {batch}, 0));
        train(tables, {batch});
        EXPECT_TRUE(is_updated(tables.model, tables.read(), expected, ROWPOOL_ROUNDING_NEAREST))
            << "decay " << decay << ", epsilon " << epsilon << ", step " << step;
      }
      const Values rows = tables.read().tables[0];
      EXPECT_TRUE(all_finite(rows));
      EXPECT_EQ(tables.read_rows(0, 0, 1), (Values{0, 0}));
      EXPECT_LT(rows[2], 0) << "a row of zeros must follow its gradient";
      EXPECT_TRUE(decay != 0 || tables.read_rows(0, 2, 1) == (Values{1, -2}));
    }
  }
}

// These guard the reference as much as the library.
TEST_P(Optimizers, OneStepWorkedOutByHand) {
  // The gradient's mean square is 25. Adam's u is then (1, -1) + w / 2, or (0.2, -1.4) + w / 2.
  const double lamb = 5 / std::hypot(2.5, 1);
  const double partial_lamb = 5 / std::hypot(1.7, 0.6);
  const double rowwise = std::sqrt(15.625);  // Of (1, -7) + w / 2.
  const double lars = 0.3 * 5 / (std::sqrt(50) + 2.5);
  const Values directions[] = {{1, -7},
                               {2.5 / rowwise, -5 / rowwise},
                               {1, -1},
                               {2.5, 1},
                               {1.7, 0.6},
                               {2.5 * lamb, lamb},
                               {1.7 * partial_lamb, 0.6 * partial_lamb},
                               {2.5 * lars, -5 * lars}};
  Optimizer rule{kind(), 0.5, 0};
  rule.weight_decay = 0.5;
  const Tables tables(device(), {{{1, 2}}}, rule);
  tables.write_rows(0, {3, 4});
  train(tables, {{{0}, {0, 1}, {1, -7}}});
  const Values row = tables.read().tables[0];
  EXPECT_NEAR(row[0], 3 - (0.5 * directions[kind() - 1][0]), 2e-6);
  EXPECT_NEAR(row[1], 4 - (0.5 * directions[kind() - 1][1]), 2e-6);
}

TEST_P(Optimizers, FrozenTablesAndTheirStateNeverChange) {
  tester()
      .table(5, 6)
      .frozen()
      .table(7, 36, ROWPOOL_FLOAT16)
      .table(2, 8)
      .frozen()
      .table(3, 4)
      .features({3, 0, 1, 2, 1})
      .pooling(kPoolings[kind() % 3])
      .pieces(2)
      .steps(2)
      .check();
}

}  // namespace
}  // namespace conformance

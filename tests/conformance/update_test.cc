#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Training);

// The Optimizers suite takes each of the others through the like.
constexpr rowpool_optimizer_kind kSimpleOptimizers[] = {ROWPOOL_OPTIMIZER_SGD,
                                                        ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD};

TEST_P(Training, FollowsTheReferenceOverSeveralSteps) {
  for (const rowpool_optimizer_kind kind : kSimpleOptimizers) {
    for (const rowpool_pooling pooling : kPoolings) {
      for (const rowpool_rounding rounding :
           {ROWPOOL_ROUNDING_STOCHASTIC, ROWPOOL_ROUNDING_NEAREST}) {
        Tester tester(GetParam());
        for (const rowpool_dtype dtype : kFloatTypes) tester.table(60, 20, dtype);
        tester.optimizer(kind)
            .pooling(pooling)
            .rounding(rounding)
            .inexact()
            .weighted()
            .steps(4)
            .check();
      }
    }
  }
}

TEST_P(Training, RunsOfEqualIdsAroundEachBoundary) {
  const std::vector<Integers> cases = {{30, 31, 32, 33, 34, 1, 63, 64, 65, 0, 127, 128, 129},
                                       {255, 1, 256, 257, 255},
                                       {256, 256, 512, 1},
                                       {1, 511, 513, 0, 512, 2},
                                       {250, 6, 250, 12, 218, 32, 240, 33},
                                       {5, 6, 7, 12, 13, 14, 15, 16, 17}};
  for (const Integers& hits : cases) {
    for (const int64_t dim : {3, 32, 132}) {
      Tester(GetParam()).table(14, dim).runs(hits).optimizer(kOptimizers[dim % 2]).check();
    }
    Tester(GetParam())
        .table(14, 8, ROWPOOL_FLOAT16)
        .table(14, 70)
        .runs(hits)
        .weighted()
        .adagrad()
        .check();
  }
}

TEST_P(Training, ARunStartsAnywhereAroundATileBoundary) {
  for (const int64_t start : {223, 224, 225, 239, 240, 241, 254, 255, 256, 257}) {
    for (const int64_t length : {2, 32, 33, 257}) {
      Integers hits(start, 1);
      hits.insert(hits.end(), {length, 1, 2});
      Tester(GetParam()).table(260, 8).runs(hits).adagrad().check();
    }
  }
}

TEST_P(Training, OneRowTakesMostOrAllHits) {
  for (const rowpool_optimizer_kind kind : kSimpleOptimizers) {
    Tester(GetParam()).table(1, 16).runs({9000}).optimizer(kind).check();
    Tester(GetParam())
        .table(9, 65, ROWPOOL_BFLOAT16)
        .runs({3, 4097, 1, 0, 2048, 7})
        .optimizer(kind)
        .check();
    Tester(GetParam()).table(3, 2052).runs({1, 600, 40}).optimizer(kind).check();
    Tester(GetParam())
        .table(3, 12)
        .runs({0, 3000, 2})
        .pooling(ROWPOOL_POOLING_NONE)
        .optimizer(kind)
        .check();
    Tester(GetParam())
        .table(3, 12)
        .features({0, 0, 0})
        .runs({1000, 1})
        .pooling(ROWPOOL_POOLING_MEAN)
        .optimizer(kind)
        .check();
  }
  Tester(GetParam()).table(2, 4).runs({1, 70000}).adagrad().check();
}

TEST_P(Training, RowCountsAroundEachPowerOfTwo) {
  for (const int64_t power : {2, 256, 2048, 65536}) {
    for (const int64_t rows : {power - 1, power, power + 1}) {
      const auto use_last_row = [&](Batch& batch) { batch.ids[0] = batch.ids[7] = rows - 1; };
      Tester(GetParam())
          .table(rows, 1)
          .bags({20, 20})
          .pruned(0.2)
          .spare_ids(5)
          .spoil(use_last_row)
          .adagrad()
          .check();
    }
  }
}

TEST_P(Training, SeveralPiecesMakeOneUpdate) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const int pieces : {2, 3, 20}) {
      Tester(GetParam())
          .table(30, 12)
          .table(3, 12, ROWPOOL_FLOAT16)
          .pooling(pooling)
          .jagged(pieces == 3 ? 200 : 10, 5)
          .weighted()
          .pruned(0.1)
          .spare_ids(4)
          .pieces(pieces)
          .adagrad()
          .check();
    }
  }
  Tester(GetParam()).table(5, 300).table(9, 5).runs({200, 17, 130}).pieces(3).steps(2).check();
}

TEST_P(Training, PiecesEqualTheirSummedGradient) {
  const auto trained = [](const std::vector<Values>& gradients) {
    const Tables tables(GetParam(), {{{3, 2, ROWPOOL_FLOAT16}}},
                        {ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD});
    tables.write_rows(0, {1, 2, 3, 4, 5, 6});
    std::vector<Batch> pieces;
    pieces.reserve(gradients.size());
    for (const Values& gradient : gradients) pieces.push_back({{0, 2, 2}, {0, 2, 3}, gradient});
    train(tables, pieces);
    return tables.read();
  };
  EXPECT_TRUE(same_bits(trained({{1, 2, 3, 4}, {0.5, -1, 2, 8}}), trained({{1.5, 1, 5, 12}})));
}

TEST_P(Training, PiecesMayDifferInWeightsAndIndexTypes) {
  Tables tables(GetParam(), {{{2, 1}}}, {ROWPOOL_OPTIMIZER_SGD, 1});
  tables.write_rows(0, {0, 0});
  const Lookup plain(tables, {{0, 1}, {0, 2}, {1}});
  tables.layout.id_dtype = tables.layout.offset_dtype = ROWPOOL_INT32;
  tables.layout.matrix_gap = 3;
  const Lookup weighted(tables, {{1, 0}, {0, 1, 2}, {10, 100}, {2, 3}});
  require_ok(plain.plan());
  require_ok(weighted.plan());
  const Update update(tables, {&plain, &weighted});
  require_ok(update.run());
  EXPECT_EQ(tables.read().tables[0], (Values{-301, -21}));
}

TEST_P(Training, APlanServesManyUpdatesWithNewWeightsAndRates) {
  const Tables tables(GetParam(), {{{2, 1}}}, {ROWPOOL_OPTIMIZER_SGD, 1});
  tables.write_rows(0, {0, 0});
  const Lookup lookup(tables, {{1, 0, 1}, {0, 3}, {1}, {1, 2, 3}});
  require_ok(lookup.plan());
  lookup.plan_workspace.write(Bytes(lookup.plan_workspace.size(), 0xFF));
  const Update update(tables, {&lookup});
  require_ok(update.run());
  lookup.weights.write(encode(ROWPOOL_FLOAT32, {10, 20, 30}));
  tables.learning_rate.write(encode(ROWPOOL_FLOAT32, {0.5}));
  require_ok(update.run());
  EXPECT_TRUE(same_bits(tables.read(), {{{-12, -24}}, {}, 2}));
}

TEST_P(Training, AdagradWithoutEpsilonSurvivesAZeroGradient) {
  const Tables tables(GetParam(), {{{1, 2}}}, {ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD, 1, 0});
  tables.write_rows(0, {3, 4});
  train(tables, {{{0}, {0, 1}, {0, 0}}});
  EXPECT_TRUE(same_bits(tables.read(), {{{3, 4}}, {0}, 1}));
}

TEST_P(Training, StaleWorkspacesAndPlansDoNoHarm) {
  // The bags' lengths change from step to step, so long bags and long runs come and go.
  Tester(GetParam()).table(3, 16).table(400, 130).jagged(2, 3000).steps(4).adagrad().check();
  Tester(GetParam())
      .table(5, 8)
      .pooling(ROWPOOL_POOLING_NONE)
      .jagged(2, 900)
      .pieces(2)
      .steps(4)
      .check();
}

TEST_P(Training, MaxGradientClampsBeforeWeightsDivisorsAndSums) {
  Optimizer rule{ROWPOOL_OPTIMIZER_SGD, 1};
  rule.max_gradient = 2;
  const Tables tables(GetParam(), {{{1, 4}}, ROWPOOL_POOLING_MEAN}, rule);
  tables.write_rows(0, Values(4, 0));
  train(tables, {{{0, 0}, {0, 2}, {9, -1, -kInfinity, 0}, {4, 6}}});
  EXPECT_EQ(tables.read().tables[0], (Values{-10, 5, 10, 0}));

  for (const rowpool_pooling pooling : kPoolings) {
    Tester(GetParam())
        .table(4, 36)
        .table(4, 3)
        .pooling(pooling)
        .runs({1, 300, 20})
        .weighted()
        .gradient(kFloatTypes[pooling])
        .max_gradient(0.75)
        .gradients()
        .check();
  }
}

TEST_P(Training, AnyTablesMayBeFrozen) {
  for (int frozen = 1; frozen < 8; ++frozen) {
    Tester tester(GetParam());
    for (int table = 0; table < 3; ++table) tester.table(4, 8).frozen((frozen >> table) % 2 == 1);
    tester.pooling(kPoolings[frozen % 3]).runs({3, 270, 0, 1}).adagrad().gradients().check();
  }
}

TEST_P(Training, APlanMadeByForwardGivesTheSameBits) {
  for (const rowpool_pooling pooling : kPoolings) {
    const Tester tester = Tester(GetParam())
                              .table(300, 4)
                              .table(3, 6, ROWPOOL_FLOAT16)
                              .pooling(pooling)
                              .inexact()
                              .weighted()
                              .adagrad();
    for (const Tester& apart :
         {Tester(tester).jagged(20, 5).pruned(0.1).pieces(2).steps(2),
          Tester(tester).bags({3, pooling == ROWPOOL_POOLING_SUM ? 4200 : 300}).spare_ids(9),
          Tester(tester).bags({}), Tester(tester).bags({0, 0})}) {
      const Outcome expected = apart.check();
      const Outcome outcome = Tester(apart).plan_in_forward().check();
      EXPECT_TRUE(same_bits(outcome.outputs, expected.outputs));
      EXPECT_TRUE(same_bits(outcome.parameters, expected.parameters));
    }
  }
}

}  // namespace
}  // namespace conformance

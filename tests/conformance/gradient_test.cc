// A descriptor's gradients, in place of an update: dense, sparse and of the weights.

#include "conformance/harness/spoilers.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Gradients);

// One dim and one type, so that there is a sparse gradient too.
Tester alike_tables(const Device& device, int64_t dim, rowpool_dtype dtype = ROWPOOL_FLOAT32) {
  return Tester(device).table(9, dim, dtype).table(9, dim, dtype).features({1, 0, 1}).gradients();
}

TEST_P(Gradients, WorkedOutByHand) {
  const Tables tables(GetParam(), {{{2, 1}, {3, 1}}, ROWPOOL_POOLING_MEAN});
  tables.write_rows(0, {1, 2});
  tables.write_rows(1, {3, 4, 5});
  const Lookup first(tables, {{1, -1, 2, 2}, {0, 2, 4}, {8, 10}, {3, 9, 1, 2}});
  const Lookup second(tables, {{2, 0}, {0, 0, 1}, {7, 100}});
  require_ok(first.plan());
  require_ok(second.plan());
  const Gradient dense(tables, {&first, &second}, GradientForm::kDense);
  require_ok(dense.run());
  EXPECT_EQ(dense.read_dense(), (std::vector<Values>{{0, 12}, {0, 0, 115}}));
  const Gradient sparse(tables, {&first, &second}, GradientForm::kSparse);
  require_ok(sparse.run());
  EXPECT_TRUE(is_sparse_gradient(sparse.read_sparse_rows(), sparse.read_entries(),
                                 {{1, unchanged({12})}, {4, unchanged({115})}}, {5, 1}, 0));
  const WeightsGradient of_weights(first);
  require_ok(of_weights.run());
  EXPECT_EQ(of_weights.output.read(), (Values{8, 0, 25, 25}));
}

TEST_P(Gradients, EveryTypeAndPoolingInSeveralPieces) {
  int turn = 0;
  for (const rowpool_pooling pooling : kPoolings) {
    for (const rowpool_dtype dtype : kFloatTypes) {
      ++turn;
      alike_tables(GetParam(), 20, dtype)
          .pooling(pooling)
          .gradient(kFloatTypes[(turn + pooling) % 3])
          .ids(kIndexTypes[turn % 2])
          .inexact()
          .weighted(turn % 2 == 0)
          .pruned(0.1)
          .spare_ids(turn % 3)
          .poisoned()
          .pieces(1 + (turn % 4))
          .steps(2)
          .check();
    }
  }
}

TEST_P(Gradients, EveryWidth) {
  for (const int64_t dim : {1, 3, 4, 31, 32, 33, 128, 132, 256, 257, 512, 520, 1100}) {
    alike_tables(GetParam(), dim, kFloatTypes[dim % 3]).bags({1, 0, 3}).weighted().check();
  }
}

TEST_P(Gradients, LongRunsAndLongBags) {
  alike_tables(GetParam(), 4).runs({1, 500, 0, 33}).pieces(2).check();
  alike_tables(GetParam(), 3).bags({700, 0, 2}).pooling(ROWPOOL_POOLING_MEAN).check();
  Tester(GetParam()).table(3, 600).runs({2, 260}).gradients().check();
}

TEST_P(Gradients, MixedTablesWithGapsGiveTheSameBitsAnywhere) {
  for (const rowpool_pooling pooling : kPoolings) {
    const Tester packed = Tester(GetParam())
                              .table(9, 32)
                              .table(0, 4)
                              .table(5, 3, ROWPOOL_FLOAT16)
                              .table(7, 136, ROWPOOL_BFLOAT16)
                              .features({3, 0, 2, 0})
                              .jagged(4, 4)
                              .pooling(pooling)
                              .inexact()
                              .weighted()
                              .gradients();
    const Outcome expected = packed.check();
    for (const Tester& moved : {Tester(packed).table_gap(1).tables_reversed().row_gap(3),
                                Tester(packed).storage_shift(1).batch_shift(1).spare_ids(50),
                                Tester(packed).matrix_shift(1).matrix_gap(2).row_alignment(64)}) {
      EXPECT_TRUE(same_bits(moved.check().outputs, expected.outputs));
    }
  }
}

TEST_P(Gradients, ASparseOneHasNoGapsThoughTheTablesDo) {
  alike_tables(GetParam(), 6, ROWPOOL_FLOAT16).row_alignment(16).table_gap(3).check();
  alike_tables(GetParam(), 8).row_gap(1).storage_shift(1).tables_reversed().check();
}

TEST_P(Gradients, NothingToSumGivesZeros) {
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_MEAN, ROWPOOL_POOLING_NONE}) {
    const Tester tester = alike_tables(GetParam(), 5).pooling(pooling);
    Tester(tester).bags({}).check();
    Tester(tester).bags({0, 0}).spare_ids(300).pieces(2).check();
    Tester(tester).pruned(1).check();
  }
}

TEST_P(Gradients, BadIdsAndOffsets) {
  const Tester tester = alike_tables(GetParam(), 8).bags({2, 0, 5}).weighted().pieces(2);
  for (const Tester& bounds : {tester, Tester(tester).repairing()}) {
    Tester(bounds).steps(2).spoil([](Batch& batch) { batch.ids[1] = batch.ids[9] = 9; }).check();
    for (const auto& [name, spoiler] : offset_spoilers(ROWPOOL_INT64)) {
      SCOPED_TRACE(name);
      Tester(bounds).spoil(spoiler).check();
    }
  }
}

}  // namespace
}  // namespace conformance

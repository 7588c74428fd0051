// An output of int8 rows, in which each result has its own scale and bias.

#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Int8Output);

Tester int8_output(const Device& device, rowpool_pooling pooling = ROWPOOL_POOLING_SUM) {
  return Tester(device).output(ROWPOOL_INT8_BACK).pooling(pooling).row_alignment(16);
}

// Float tables alone, and quantized ones, each narrower and wider than any warp covers at once.
std::vector<Tester> problems(const Device& device, rowpool_pooling pooling) {
  std::vector<Tester> testers;
  for (const int64_t dim : {24, 1100}) {
    const int64_t other = pooling == ROWPOOL_POOLING_NONE ? dim : 7;
    const Tester base = int8_output(device, pooling);
    testers.push_back(Tester(base).table(9, other, ROWPOOL_FLOAT16).table(12, dim));
    testers.push_back(Tester(base)
                          .table(9, dim, ROWPOOL_INT4_FRONT)
                          .table(12, other, ROWPOOL_INT8_BACK)
                          .remapped(30));
  }
  return testers;
}

TEST_P(Int8Output, AResultWorkedOutByHand) {
  const Tables tables(GetParam(), {{{2, 3}, {1, 1}}}, {}, {ROWPOOL_INT8_BACK});
  tables.write_rows(0, {1, 2, 500, 0, 4, 11});
  tables.write_rows(1, {-2});
  EXPECT_EQ(forward(tables, {{0, 1, 0}, {0, 2, 3}}),
            (Values{0, 2, 255, 0, 0, 0, 0x40, 0, 0, 0x80, 0x3F, 0, 0, 0, 0, 0, 0, 0, 0, 0xC0}));
}

TEST_P(Int8Output, EveryTypeAndWidth) {
  for (const int64_t dim :
       {1, 2, 3, 4, 7, 8, 9, 16, 20, 33, 64, 100, 255, 256, 257, 512, 520, 1024, 1025, 2056}) {
    const Tester tester =
        int8_output(GetParam()).every_type(4, dim).row_alignment(dim % 3 == 0 ? 1 : 16);
    Tester(tester).bags({3, 1}).weighted(dim % 2 == 0).check();
    Tester(tester).bags({2}).pooling(ROWPOOL_POOLING_NONE).check();
  }
}

TEST_P(Int8Output, ManyWidthsInOneDescriptor) {
  for (const int64_t widest : {70, 1500}) {
    Tester tester = int8_output(GetParam()).table(3, widest, ROWPOOL_INT8_FRONT);
    for (int64_t dim = 1; dim < 70; ++dim) tester.table(4, dim, kRowTypes[dim % 10]);
    tester.bags({2, 0, 1}).check();
  }
}

TEST_P(Int8Output, EveryPooling) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (Tester& tester : problems(GetParam(), pooling)) {
      tester.jagged(5, 5).features({1, 0, 1}).pruned(0.2).spare_ids(3).poisoned().check();
      tester.inexact().weighted().check();
    }
  }
}

TEST_P(Int8Output, AnyStrideAndAlignment) {
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_NONE}) {
    for (Tester& tester : problems(GetParam(), pooling)) {
      const Outcome aligned = tester.bags({2, 1, 3}).inexact().weighted().check();
      for (const auto& [shift, gap] : {std::pair{1, 0}, {0, 1}, {4, 8}}) {
        const Outcome moved = tester.matrix_shift(shift).matrix_gap(gap).check();
        EXPECT_TRUE(same_bits(moved.outputs, aligned.outputs));
      }
    }
  }
}

TEST_P(Int8Output, EmptyBatchesAndBags) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (Tester& tester : problems(GetParam(), pooling)) {
      tester.bags({}).check();
      tester.bags({0, 0, 0}).check();
      tester.bags({0, 2, 0}).spare_ids(4).check();
    }
  }
}

TEST_P(Int8Output, LongBags) {
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_MEAN}) {
    for (Tester& tester : problems(GetParam(), pooling)) tester.bags({2, 300, 0, 129}).check();
  }
  int8_output(GetParam()).table(90, 12, ROWPOOL_INT2_BACK).bags({1, 9000, 5}).steps(2).check();
  int8_output(GetParam()).table(90, 40).bags({1, 5000, 5}).weighted().steps(2).check();
}

TEST_P(Int8Output, ABatchThatFillsTheDevice) {
  const int64_t size = (GetParam().resident_threads() / 4) + 3;
  Tester tester = int8_output(GetParam()).table(900, 32, ROWPOOL_INT4_FRONT);
  tester.bags(Integers(size, 1)).check();
  tester.jagged(size, 3).check();
  tester.pooling(ROWPOOL_POOLING_NONE).check();
}

TEST_P(Int8Output, AResultThatCannotBeStoredHasNanForScaleAndBias) {
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_NONE}) {
    for (const int64_t dim : {2, 70, 1100}) {
      const Tables tables(GetParam(), {{{5, dim}}, pooling}, {}, {ROWPOOL_INT8_BACK});
      Values rows(5 * dim, 1);
      rows[dim - 1] = kNan;
      rows[dim] = kInfinity;
      rows[(4 * dim) - 1] = -kInfinity;
      rows[4 * dim] = -0x1.8p127;  // Only the range overflows.
      rows.back() = 0x1.8p127;
      tables.write_rows(0, rows);
      const Batch batch{{0, 1, 2, 3, 4}, {0, 1, 2, 3, 4, 5}};
      EXPECT_TRUE(is_output(tables.model, forward(tables, batch),
                            reference_forward(tables.model, tables.read(), batch),
                            ROWPOOL_INT8_BACK));
      EXPECT_EQ(tables.take_fault().count, 0);
    }
  }
}

}  // namespace
}  // namespace conformance

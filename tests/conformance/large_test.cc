// Tables, outputs and gradients past 2^31 elements. Only the rows in use are ever touched.

#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Large);

#ifdef ROWPOOL_TEST_SANITIZED
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

constexpr int64_t kTwoTo31 = int64_t{1} << 31;

Layout huge_layout(rowpool_dtype id_dtype) {
  Layout layout{ROWPOOL_FLOAT16, ROWPOOL_FLOAT16, id_dtype, id_dtype};
  layout.is_huge = true;
  return layout;
}

// Looks up and trains the last row of a huge table, and of a small one stored behind it.
void check_last_rows(const Device& device, const Table& huge, rowpool_pooling pooling,
                     rowpool_optimizer_kind kind) {
  constexpr int64_t kSmallRows = 3;
  const int64_t dim = huge.dim;
  const int64_t last = huge.rows - 1;
  const Tables tables(device, {{huge, {kSmallRows, dim}}, pooling}, {kind, 0.5, 0},
                      huge_layout(last < kTwoTo31 ? ROWPOOL_INT32 : ROWPOOL_INT64));
  tables.write_rows(0, Values(dim, 3), last);
  tables.write_rows(1, Values(dim, 5), kSmallRows - 1);
  const Batch batch{{last, kSmallRows - 1}, {0, 1, 2}, Values(2 * dim, 2)};
  Values output(dim, 3);
  output.resize(2 * dim, 5);
  EXPECT_TRUE(same_bits(forward(tables, batch), output));

  train(tables, {batch});
  const double change = kind == ROWPOOL_OPTIMIZER_SGD ? 1 : 0.5;
  EXPECT_EQ(tables.read_rows(0, last, 1), Values(dim, 3 - change));
  EXPECT_EQ(tables.read_rows(1, kSmallRows - 1, 1), Values(dim, 5 - change));
  EXPECT_EQ(tables.read_rows(0, 0, 4), Values(4 * dim, 0)) << "an address wrapped round";
  if (kind == ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD) {
    EXPECT_EQ(decode(ROWPOOL_FLOAT32, tables.row_state.read(last * 4, 16)), (Values{4, 0, 0, 4}));
  }
  EXPECT_EQ(tables.take_fault().count, 0);
}

TEST_P(Large, TablePastTwoTo31Elements) {
  const Table table{(kTwoTo31 / 1024) + 1, 1024, ROWPOOL_FLOAT16};
  check_last_rows(GetParam(), table, ROWPOOL_POOLING_SUM, ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD);
  check_last_rows(GetParam(), table, ROWPOOL_POOLING_NONE, ROWPOOL_OPTIMIZER_SGD);
}

TEST_P(Large, TablePastTwoTo31Rows) {
  check_last_rows(GetParam(), {kTwoTo31 + 2, 1, ROWPOOL_BFLOAT16}, ROWPOOL_POOLING_MEAN,
                  ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD);
}

TEST_P(Large, TheMostRows) {
  check_last_rows(GetParam(), {ROWPOOL_MAX_ROWS - 3, 1, ROWPOOL_FLOAT16}, ROWPOOL_POOLING_SUM,
                  ROWPOOL_OPTIMIZER_SGD);
}

// One id a bag. Only the last bag has row 1, and only it has a gradient.
void check_last_sample(const Device& device, rowpool_pooling pooling, int64_t size, int64_t dim,
                       int64_t gap) {
  Layout layout = huge_layout(ROWPOOL_INT32);
  layout.matrix_gap = gap;
  const Tables tables(device, {{{2, dim}}, pooling}, {ROWPOOL_OPTIMIZER_SGD, 1}, layout);
  tables.write_rows(0, Values(dim, 3), 0);
  tables.write_rows(0, Values(dim, 5), 1);
  Batch batch{Integers(size, 0), Integers(size + 1)};
  batch.ids.back() = 1;
  for (int64_t bag = 0; bag <= size; ++bag) batch.offsets[bag] = bag;

  const Lookup lookup(tables, batch);
  require_ok(lookup.forward());
  for (const int64_t sample : {int64_t{0}, size / 2, size - 2, size - 1}) {
    EXPECT_EQ(lookup.output.read_row(sample), Values(dim, sample == size - 1 ? 5 : 3)) << sample;
  }
  lookup.gradient.write_row(size - 1, Values(dim, 1));
  require_ok(lookup.plan());
  const Update update(tables, {&lookup});
  require_ok(update.run());
  EXPECT_EQ(tables.read_rows(0, 0, 1), Values(dim, 3));
  EXPECT_EQ(tables.read_rows(0, 1, 1), Values(dim, 4));
}

TEST_P(Large, StridesPastTwoTo31Elements) {
  check_last_sample(GetParam(), ROWPOOL_POOLING_SUM, 5, 8, kTwoTo31 / 4);
  check_last_sample(GetParam(), ROWPOOL_POOLING_NONE, 5, 8, kTwoTo31 / 4);
}

TEST_P(Large, OutputPastTwoTo31Elements) {
  if (!GetParam().is_cuda() && (!GetParam().is_cpu() || kSanitized)) {
    GTEST_SKIP() << "writing 4 GiB takes too long here";
  }
  check_last_sample(GetParam(), ROWPOOL_POOLING_SUM, (kTwoTo31 / 1024) + 1, 1024, 0);
  if (GetParam().is_cuda()) {
    check_last_sample(GetParam(), ROWPOOL_POOLING_NONE, (kTwoTo31 / 1024) + 1, 1024, 0);
  }
}

}  // namespace
}  // namespace conformance

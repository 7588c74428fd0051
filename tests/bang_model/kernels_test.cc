// Sizes around the Cambricon kernels' own limits, which the conformance suite does not know.

#include "conformance/harness/quantize_calls.h"
#include "conformance/harness/rope_calls.h"
#include "conformance/harness/selection.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(BangKernels);

constexpr int64_t kTile = 4096;
constexpr int64_t kChunk = 256;
constexpr int64_t kSortTile = 2048;
constexpr int64_t kWiderThanNram = (512 * 1024 / 4) + 67;

// Otherwise the suites would pass without running a kernel.
TEST(BangModel, IsTheDeviceUnderTest) { EXPECT_TRUE(all_devices().back().is_bang()); }

TEST_P(BangKernels, SelectRowsWiderThanNram) {
  check_selection(GetParam(), {2, 3, kWiderThanNram, 3});
  Selection strided{1, 2, kWiderThanNram, 2, 1};
  strided.input_strides = {0, 1, 2};
  strided.fixed_ids = {{1, 2}};
  check_selection(GetParam(), strided);
}

TEST_P(BangKernels, SelectAlongEachAxisInManyTiles) {
  for (const int64_t bytes : {1, 16}) {
    check_selection(GetParam(), {5, 70, 1, 30011, bytes, ROWPOOL_INT32, /*input_shift=*/3});
    check_selection(GetParam(), {200003, 3, 1, 2, bytes});
  }
}

TEST_P(BangKernels, ServeRowsAroundATileAndWiderThanNram) {
  for (const int64_t dim : {kTile - 1, kTile, kTile + 1, kWiderThanNram}) {
    const Tester tester = Tester(GetParam()).every_type(2, dim).bags({2}).weighted();
    tester.check();
    if (dim == kWiderThanNram) continue;
    Tester(tester).output(ROWPOOL_INT8_BACK).check();
    Tester(tester).table(3, 5).pooling(ROWPOOL_POOLING_NONE).check();
  }
}

TEST_P(BangKernels, QuantizeRowsWiderThanATile) {
  for (const rowpool_dtype dtype : kRowTypes) {
    const int64_t dim = dtype == ROWPOOL_INT4_FRONT ? kWiderThanNram : kTile + 3;
    const Tables tables(GetParam(), {{{2, dim, dtype}}});
    Values values(2 * dim);
    for (size_t at = 0; at < values.size(); ++at) values[at] = static_cast<double>(at % 97) / 8;
    values[dim - 1] = -20;
    check_quantize(tables, 0, {values});
    check_dequantize(tables);
    values.back() = kNan;
    check_quantize(tables, 0, {values});
    check_quantize(tables, 0, {values, Integers{1, 0}});
  }
}

TEST_P(BangKernels, TrainRowsWiderThanATileAndThanNram) {
  for (const rowpool_optimizer_kind kind : kOptimizers) {
    Optimizer rule{kind};
    rule.weight_decay = 0.1;
    rule.max_norm = 3;
    const int64_t dim = kind == ROWPOOL_OPTIMIZER_LAMB ? kWiderThanNram : (2 * kTile) + 5;
    Tester(GetParam())
        .table(3, dim, kFloatTypes[kind % 3])
        .optimizer(rule)
        .bags({3, 1})
        .weighted()
        .gradients()
        .check();
  }
}

TEST_P(BangKernels, AnEmbeddingWiderThanNram) {
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_MAX, ROWPOOL_POOLING_NONE}) {
    const Tester tester =
        Tester(GetParam()).table(3, kWiderThanNram, ROWPOOL_FLOAT16).pooling(pooling).bags({2, 0});
    tester.check_embedding();
    tester.check_renorm(1, 2);
  }
}

TEST_P(BangKernels, SumsAroundAChunk) {
  const Integers lengths = {kChunk - 1, 1, kChunk, kChunk + 1, kChunk, (3 * kChunk) - 1, 0, 2};
  Tester tester =
      Tester(GetParam()).table(8, 70, ROWPOOL_FLOAT16).table(8, 3).adagrad().gradients();
  tester.bags(lengths).weighted().pooling(ROWPOOL_POOLING_MEAN).check();
  tester.runs(lengths).max_gradient(0.5).check();
  Tester(GetParam()).table(1, kTile + 1).bags({kChunk + 3}).adagrad().check();
}

TEST_P(BangKernels, SortsAroundItsTiles) {
  for (const int64_t count : {kSortTile, kSortTile + 1, 2 * kSortTile, (4 * kSortTile) + 1}) {
    for (const int pieces : {1, 3}) {
      Tester(GetParam()).table(700, 1).id_counts({count}, 50).pieces(pieces).adagrad().check();
    }
  }
}

TEST_P(BangKernels, RotateHeadsWiderThanATile) {
  for (const rowpool_pairing pairing : kPairings) {
    for (const int64_t rotary_dim : {2048, 2050, 6000}) {
      RopeProblem problem =
          fused_rope(ROWPOOL_BFLOAT16, pairing, rotary_dim + 2100, rotary_dim, ROWPOOL_FLOAT8_E4M3);
      problem.length = 1;
      check_rope(GetParam(), problem);
      check_rope(GetParam(), in_place(with_frequencies(problem)));
    }
  }
}

}  // namespace
}  // namespace conformance

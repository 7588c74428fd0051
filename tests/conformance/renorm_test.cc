#include <cmath>

#include "conformance/harness/float64.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Renorm);

Tester rows_of(const Device& device, int64_t dim, rowpool_dtype dtype = ROWPOOL_FLOAT32) {
  return Tester(device).table(20, dim, dtype).pooling(ROWPOOL_POOLING_NONE).bags({30});
}

TEST_P(Renorm, NormsTypesAndDims) {
  for (const double p : Values{0, 1, 2, 3.5, kInfinity}) {
    for (const rowpool_dtype dtype : kEmbeddingTypes) {
      for (const int64_t dim : {1, 7, 136}) {
        // The norm of a typical row, so that some rows are above it and some below.
        const auto size = static_cast<double>(dim);
        double limit = std::isinf(p) ? 2 * size / (size + 1) : size - 0.5;
        if (p > 0 && !std::isinf(p)) limit = 2 * std::pow(size / (p + 1), 1 / p);
        rows_of(GetParam(), dim, dtype).inexact(p != 0).check_renorm(limit, p);
      }
    }
  }
}

TEST_P(Renorm, WideRows) {
  for (const int64_t dim : {1025, 5000}) {
    rows_of(GetParam(), dim).bags({4}).inexact().check_renorm(1, 2);
    rows_of(GetParam(), dim, ROWPOOL_FLOAT16).bags({4}).inexact().check_renorm(1, kInfinity);
  }
}

// Scaling by a 0-norm leaves it as it was, so a second scaling would show.
TEST_P(Renorm, ARepeatedRowIsScaledOnce) {
  rows_of(GetParam(), 8).runs({1, 2, 0, 33, 241, 3000}).check_renorm(2, 0);
  Tester(GetParam()).table(5000, 4).pooling(ROWPOOL_POOLING_NONE).bags({6000}).check_renorm(2, 0);
}

TEST_P(Renorm, OnlyTheRowsThatAreLookedUp) {
  const Tester base = rows_of(GetParam(), 12).runs({0, 0, 2, 5, 0, 1});
  Tester(base).poisoned().check_renorm(1, 2);
  Tester(base).padding_id(3).check_renorm(1, 2);
  Tester(base).first_id(100).spoil([](Batch& batch) { batch.ids[0] = -99; }).check_renorm(1, 2);
  Tester(base).bags({0}).check_renorm(1, 2);
  for (const rowpool_pooling pooling : kBagPoolings) {
    Tester(base).pooling(pooling).padding_id(3).spare_ids(10).check_renorm(1, 2);
  }
}

TEST_P(Renorm, ExtremeLimits) {
  rows_of(GetParam(), 12).check_renorm(0, 2);
  rows_of(GetParam(), 12).check_renorm(kInfinity, 2);
}

TEST_P(Renorm, ARowAtTheLimitStays) {
  const rowpool_dtype widest = has_float64(GetParam()) ? ROWPOOL_FLOAT64 : ROWPOOL_FLOAT32;
  for (const auto& [p, norm] : {std::pair<double, double>{0, 2}, {1, 7}, {2, 5}, {kInfinity, 4}}) {
    EmbeddingCalls calls(GetParam(), {{2, 3, widest}}, {{0, 1}, {0, 2}});
    const Values rows = {3, -0.0, -4, 0, 0, 0};
    calls.table.write(rows);
    require_ok(calls.renorm(norm, p));
    EXPECT_TRUE(same_bits(calls.table.read(), rows)) << p;
  }
}

TEST_P(Renorm, SameBitsWhateverTheLayout) {
  for (const rowpool_dtype dtype : kEmbeddingTypes) {
    const Tester base = rows_of(GetParam(), 72, dtype).inexact();
    const Values expected = base.check_renorm(3, 2).outputs;
    EXPECT_TRUE(same_bits(Tester(base).table_gap(8).check_renorm(3, 2).outputs, expected));
    EXPECT_TRUE(same_bits(
        Tester(base).storage_shift(1).table_gap(1).ids(ROWPOOL_INT32).check_renorm(3, 2).outputs,
        expected));
  }
}

}  // namespace
}  // namespace conformance

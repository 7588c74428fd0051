// The conformance suite sees only this machine's best instruction set. This runs what differs
// between them, conversions and row tails, on each one that the machine has.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "rowpool/rowpool.hpp"

namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kSign = 0x8000;

struct Format {
  rowpool_dtype dtype;
  int mantissa_bits;
  int bias;

  [[nodiscard]] int infinity() const { return ((2 * bias) + 1) << mantissa_bits; }

  // As if the exponent had no end, so that infinity is the number after the largest.
  [[nodiscard]] double magnitude(int bits) const {
    const int exponent = bits >> mantissa_bits;
    const int mantissa = bits - (std::max(exponent - 1, 0) << mantissa_bits);
    return std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
  }
};

constexpr Format kFormats[] = {{ROWPOOL_FLOAT16, 10, 15}, {ROWPOOL_BFLOAT16, 7, 127}};

// Looks up all the rows as one bag.
template <class Out, class In>
std::vector<Out> look_up(const std::vector<In>& rows, int64_t dim, rowpool_dtype row_dtype,
                         rowpool_dtype output_dtype, rowpool_pooling pooling) {
  rowpool::Table table;
  table.rows = static_cast<int64_t>(rows.size()) / dim;
  table.dim = dim;
  table.dtype = row_dtype;
  std::vector<int64_t> ids(table.rows);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<int64_t> offsets = {0, table.rows};
  rowpool::Batch batch;
  batch.batch_size = 1;
  batch.ids = ids.data();
  batch.num_ids = table.rows;
  batch.offsets = offsets.data();
  batch.id_dtype = batch.offset_dtype = ROWPOOL_INT64;

  std::vector<Out> output(pooling == ROWPOOL_POOLING_NONE ? rows.size() : dim);
  rowpool::ForwardArgs args;
  args.batch = &batch;
  args.storage = rows.data();
  args.storage_bytes = rows.size() * sizeof(In);
  args.output = output.data();
  args.output_dtype = output_dtype;
  rowpool::Tables(rowpool::Context(ROWPOOL_BACKEND_CPU), {table}, pooling).forward(args);
  return output;
}

template <class Out, class In>
std::vector<Out> convert(const std::vector<In>& values, rowpool_dtype from, rowpool_dtype to) {
  return look_up<Out>(values, static_cast<int64_t>(values.size()), from, to, ROWPOOL_POOLING_NONE);
}

std::vector<int64_t> runnable_targets() {
  const std::string built =
      ',' + std::string(rowpool::query_backend(ROWPOOL_BACKEND_CPU).targets) + ',';
  std::vector<int64_t> targets;
  for (int64_t rest = hwy::SupportedTargets(); rest != 0; rest &= rest - 1) {
    const std::string name = hwy::TargetName(rest & -rest);
    if (built.find(',' + name + ',') != std::string::npos) targets.push_back(rest & -rest);
  }
  return targets;
}

class CpuTarget : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam());
    ASSERT_STREQ(rowpool::Context(ROWPOOL_BACKEND_CPU).device_name(), hwy::TargetName(GetParam()));
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

TEST_P(CpuTarget, ReadsEvery16BitValue) {
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  for (const Format& format : kFormats) {
    const std::vector<float> read = convert<float>(all, format.dtype, ROWPOOL_FLOAT32);
    for (const int bits : all) {
      const int unsigned_bits = bits & ~kSign;
      if (unsigned_bits > format.infinity()) {
        ASSERT_TRUE(std::isnan(read[bits])) << bits;
        continue;
      }
      ASSERT_EQ(std::abs(read[bits]),
                unsigned_bits == format.infinity() ? kInfinity : format.magnitude(unsigned_bits));
      ASSERT_EQ(std::signbit(read[bits]), bits >= kSign) << bits;
    }
  }
}

TEST_P(CpuTarget, RoundsToNearestEvenAroundEveryTie) {
  for (const Format& format : kFormats) {
    std::vector<float> values;
    std::vector<uint16_t> expected;
    const auto add = [&](float value, int bits) {
      values.insert(values.end(), {value, -value});
      expected.push_back(bits);
      expected.push_back(bits | kSign);
    };
    for (int bits = 0; bits < format.infinity(); ++bits) {
      const auto tie =
          static_cast<float>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2);
      add(static_cast<float>(format.magnitude(bits)), bits);
      add(std::nextafter(tie, 0.0F), bits);
      add(tie, bits + (bits % 2));
      add(std::nextafter(tie, kInfinity), bits + 1);
    }
    add(std::numeric_limits<float>::max(), format.infinity());
    add(kInfinity, format.infinity());
    const std::vector<uint16_t> written = convert<uint16_t>(values, ROWPOOL_FLOAT32, format.dtype);
    for (size_t index = 0; index < values.size(); ++index) {
      ASSERT_EQ(written[index], expected[index]) << values[index] << " as dtype " << format.dtype;
    }
  }
}

TEST_P(CpuTarget, KeepsNaNsWhateverTheirPayload) {
  const std::vector<uint32_t> nans = {0x7F800001, 0x7FC00000, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF};
  for (const Format& format : kFormats) {
    for (const int bits : convert<uint16_t>(nans, ROWPOOL_FLOAT32, format.dtype)) {
      EXPECT_GT(bits & ~kSign, format.infinity());
    }
  }
}

TEST_P(CpuTarget, SumsRowsOfEveryWidth) {
  for (int dim = 1; dim <= 260; ++dim) {
    std::vector<float> rows(2 * static_cast<size_t>(dim));
    std::iota(rows.begin(), rows.end(), 0.0F);
    const auto halves = convert<uint16_t>(rows, ROWPOOL_FLOAT32, ROWPOOL_FLOAT16);
    const auto sums =
        look_up<float>(halves, dim, ROWPOOL_FLOAT16, ROWPOOL_FLOAT32, ROWPOOL_POOLING_SUM);
    for (int column = 0; column < dim; ++column) {
      ASSERT_EQ(sums[column], rows[column] + rows[dim + column]) << "dim " << dim;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, CpuTarget, testing::ValuesIn(runnable_targets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

}  // namespace

#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "rowpool/rowpool.hpp"

// What differs between instruction sets, in more detail than the conformance suite has:
// conversions, codes, optimizers, rotations and row tails, on each one that the machine has.
namespace cpu_target {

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

inline rowpool::Table make_table(int64_t rows, int64_t dim, rowpool_dtype dtype) {
  rowpool::Table table;
  table.rows = rows;
  table.dim = dim;
  table.dtype = dtype;
  return table;
}

// Looks up all the rows as one bag.
template <class Out, class In>
std::vector<Out> look_up(const std::vector<In>& rows, int64_t dim, rowpool_dtype row_dtype,
                         rowpool_dtype output_dtype, rowpool_pooling pooling) {
  const auto bytes = static_cast<int64_t>(rows.size() * sizeof(In));
  const rowpool::Table table =
      make_table(bytes / rowpool::row_bytes(row_dtype, dim), dim, row_dtype);
  std::vector<int64_t> ids(table.rows);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<int64_t> offsets = {0, table.rows};
  rowpool::Batch batch;
  batch.batch_size = 1;
  batch.ids = ids.data();
  batch.num_ids = table.rows;
  batch.offsets = offsets.data();
  batch.id_dtype = batch.offset_dtype = ROWPOOL_INT64;

  std::vector<Out> output(pooling == ROWPOOL_POOLING_NONE ? table.rows * dim : dim);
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

using Bytes = std::vector<uint8_t>;

class CpuTarget : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam());
    ASSERT_STREQ(rowpool::Context(ROWPOOL_BACKEND_CPU).device_name(), hwy::TargetName(GetParam()));
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  std::minstd_rand random{1};  // NOLINT(bugprone-random-generator-seed): tests must repeat.
};

}  // namespace cpu_target

#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/primitives/formats.h"
#include "ops/tables.h"

namespace rowpool::gpu {

// Forward's output, in the form that takes the fewest instructions to address.
struct OutputRows {
  std::byte* data;
  int64_t stride;  // In bytes.
  uint32_t bytes_each;
  FloatType type;
  bool is_int8;

  static OutputRows of(const ForwardProblem& problem) {
    const auto& [data, stride, type] = problem.output;
    const uint32_t bytes_each = problem.int8_output ? 1 : element_bytes(type);
    return {data, stride * bytes_each, bytes_each, type, problem.int8_output};
  }

  static int32_t count(const TableLayout& layout, const Batch& batch) {
    return layout.pooling == Pooling::kNone ? batch.num_ids : batch.batch_size;
  }

  // The matrix that starts `offset` elements into a flat output.
  [[nodiscard]] ROWPOOL_DEVICE OutputRows block(int64_t offset, int32_t dim) const {
    return {data + (offset * bytes_each), int64_t{dim} * bytes_each, bytes_each, type, is_int8};
  }

  [[nodiscard]] ROWPOOL_DEVICE std::byte* at(uint32_t row, uint32_t column) const {
    return data + (row * stride) + (uint64_t{column} * bytes_each);
  }

  // The first `count` values, as floats.
  template <class Decoded>
  ROWPOOL_DEVICE void store(uint32_t row, uint32_t column, int count, const Decoded& values) const {
    store_as<WriteOnce>(type, at(row, column), count, values);
  }

  // Where a feature's int8 result lies. Each one before it has a scale and a bias.
  [[nodiscard]] ROWPOOL_DEVICE std::byte* int8_result(uint32_t row, int32_t feature,
                                                      int32_t first_column) const {
    return at(row, first_column) + (int64_t{feature} * int8_output_coding().scales_bytes());
  }
};

}  // namespace rowpool::gpu

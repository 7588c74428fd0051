#pragma once

#include "conformance/harness/tables.h"

namespace conformance {

// An output, a gradient or a single embedding's table. Quantized, its columns are bytes.
struct Matrix {
  Matrix(const Device& device, const Table& shape, int64_t shift, int64_t gap, bool is_huge);
  // For the batch's output, or its gradient.
  Matrix(const Tables& tables, const Batch& batch, rowpool_dtype dtype);

  // No values give the sentinel.
  void write(const Values& values) const;
  // Throws if a byte between the rows has changed.
  [[nodiscard]] Bytes read_stored() const;
  [[nodiscard]] Values read() const { return decode(dtype, read_stored()); }
  [[nodiscard]] int64_t count_unwritten() const;
  void write_row(int64_t row, const Values& values) const;
  [[nodiscard]] Values read_row(int64_t row) const;
  // As the C interface takes it.
  [[nodiscard]] int64_t stride_or_zero() const { return stride == columns ? 0 : stride; }

  int64_t rows, columns, stride;
  rowpool_dtype dtype;
  Buffer buffer;
};

}  // namespace conformance

#pragma once

#include <cstdint>

#include "errors.h"
#include "rowpool/rowpool.h"
#include "tensors.h"

namespace rowpool::binding {

// A row format, from the one integer that python/rowpool/_formats.py writes and describes.
struct Format {
  explicit Format(int32_t code)
      : dtype(code & 0xFF),
        float8{static_cast<int16_t>((code >> 8) & 0xFF), static_cast<int16_t>(code >> 16)} {}

  rowpool_dtype dtype;
  rowpool_float8 float8;
};

inline int64_t row_bytes_of(rowpool_dtype dtype, int64_t dim) {
  int64_t bytes = 0;
  check(rowpool_row_bytes(dtype, dim, &bytes));
  return bytes;
}

// One table of any format, as a uint8 tensor with a row of bytes for each of its rows.
struct PackedRows {
  PackedRows(const Tensor& data, int64_t format_code, int64_t dim);

  // As the embedding calls count it: in elements for float rows, and else in bytes.
  [[nodiscard]] int64_t embedding_stride() const;

  rowpool_table table = sized<rowpool_table>();
};

// For the arguments of a forward, a prefetch or a quantize.
template <class Args>
void set_remapping(Args& args, const OptionalTensor& remapping, Device device) {
  set_buffer(remapping, "remapping", device, ScalarType::Int, args.remapping, args.remapping_bytes);
}

}  // namespace rowpool::binding

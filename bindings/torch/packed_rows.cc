#include "packed_rows.h"

namespace rowpool::binding {

PackedRows::PackedRows(const Tensor& data, int64_t format_code, int64_t dim) {
  const Format format(as_int32(format_code, "format"));
  const int64_t row_bytes = row_bytes_of(format.dtype, dim);
  require(data.scalar_type() == ScalarType::Byte, "data is ", data.scalar_type(),
          "; it must be uint8");
  require(data.dim() == 2 && data.size(1) >= row_bytes, "data has shape ", ShapeOf{data},
          "; it must be 2-D, with at least ", row_bytes, " bytes in a row");
  table.rows = data.size(0);
  table.dim = dim;
  table.dtype = format.dtype;
  table.float8 = format.float8;
  table.row_stride = table.rows > 1 ? data.stride(0) : row_bytes;
  require(
      table.row_stride >= row_bytes && (data.stride(1) == 1 || row_bytes == 1 || table.rows == 0),
      "data has strides (", data.stride(0), ", ", data.stride(1),
      "); a row's bytes must be adjacent, and rows must not overlap");
}

int64_t PackedRows::embedding_stride() const {
  if (table.dtype >= ROWPOOL_FLOAT8) return table.row_stride;
  const int64_t element_bytes = row_bytes_of(table.dtype, 1);
  require(table.row_stride % element_bytes == 0, "data's rows are ", table.row_stride,
          " bytes apart; that must be a multiple of ", element_bytes);
  return table.row_stride / element_bytes;
}

}  // namespace rowpool::binding

#include "conformance/harness/matrix.h"

#include <algorithm>
#include <stdexcept>

#include "conformance/harness/images.h"

namespace conformance {
namespace {

// An int8 output is as long as one int8 row that holds the other results' scales and biases too.
Table output_shape(const Model& model, const Batch& batch, rowpool_dtype dtype) {
  if (batch.blocks) return {1, batch.blocks->output_size, dtype};
  return {batch.output_rows(model),
          model.columns() + (is_quantized(dtype) ? 8 * (model.num_results() - 1) : 0), dtype};
}

}  // namespace

Matrix::Matrix(const Device& device, const Table& shape, int64_t shift, int64_t gap, bool is_huge)
    : rows(shape.rows),
      columns(row_bytes(shape) / bytes_of(shape.dtype)),
      stride(columns + gap),
      dtype(shape.dtype) {
  const int64_t bytes = rows == 0 ? 0 : (((rows - 1) * stride) + columns) * bytes_of(dtype);
  buffer =
      is_huge ? Buffer::zero_pages(device, bytes) : Buffer(device, bytes, shift * bytes_of(dtype));
}

Matrix::Matrix(const Tables& tables, const Batch& batch, rowpool_dtype dtype)
    : Matrix(tables.device, output_shape(tables.model, batch, dtype), tables.layout.matrix_shift,
             batch.blocks ? 0 : tables.layout.matrix_gap, tables.layout.is_huge) {}

void Matrix::write(const Values& values) const {
  const Bytes dense = encode(dtype, values);
  const int64_t each = bytes_of(dtype);
  Bytes image(buffer.size(), Buffer::kSentinel);
  for (int64_t row = 0; row < rows && !values.empty(); ++row) {
    std::copy_n(&dense.at(row * columns * each), columns * each, &image[row * stride * each]);
  }
  buffer.write(image);
}

Bytes Matrix::read_stored() const {
  const int64_t each = bytes_of(dtype);
  Bytes image = buffer.read();
  if (stride == columns) return image;
  Bytes dense = cut_rows(image, 0, rows, columns * each, stride * each);
  if (!is_sentinel(image.data(), image.size())) {
    throw std::runtime_error("a gap between a matrix's rows was written");
  }
  return dense;
}

int64_t Matrix::count_unwritten() const {
  const int64_t each = bytes_of(dtype);
  const Bytes image = buffer.read();
  const int64_t run = is_quantized(dtype) ? 4 : 1;  // One byte of the sentinel is a fair code.
  int64_t count = 0;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column + run <= columns; ++column) {
      if (is_sentinel(&image[((row * stride) + column) * each], run * each)) ++count;
    }
  }
  return count;
}

void Matrix::write_row(int64_t row, const Values& values) const {
  buffer.write(encode(dtype, values), row * stride * bytes_of(dtype));
}

Values Matrix::read_row(int64_t row) const {
  return decode(dtype, buffer.read(row * stride * bytes_of(dtype), columns * bytes_of(dtype)));
}

}  // namespace conformance

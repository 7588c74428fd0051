#pragma once

#include <cstdint>
#include <optional>

#include "conformance/harness/problem.h"

// How a table's rows are stored, worked out from the formats' descriptions. Bytes have no gaps.
namespace conformance {

int64_t row_bytes(const Table& table);

// Rows of integer codes have a scale and a bias.
constexpr bool has_scales(rowpool_dtype dtype) {
  return is_quantized(dtype) && dtype != ROWPOOL_FLOAT8;
}

constexpr rowpool_dtype scale_type_of(rowpool_dtype dtype) {
  return dtype == ROWPOOL_INT8_BACK ? ROWPOOL_FLOAT32 : ROWPOOL_FLOAT16;
}

int code_bits(rowpool_dtype dtype);

struct ScaledRow {
  Bytes codes;  // One each. Any past the dim fill the last byte's spare bits.
  double scale;
  double bias;
};

Bytes pack(const Table& table, const ScaledRow& row);
ScaledRow unpack(const Table& table, const uint8_t* row);

double float8_value(rowpool_float8 format, int code);

struct Rows {
  Values values;
  Values biases;  // One for each row, which its values include. 0 without scales.
};

Rows decode_rows(const Table& table, const Bytes& bytes);

// Nothing if the row is not finite, or too large for the type.
std::optional<Bytes> quantize_row(const Table& table, const Values& row,
                                  rowpool_recipe recipe = ROWPOOL_RECIPE_DEFAULT);

// Quantized rows must be finite.
Bytes encode_rows(const Table& table, const Values& values);

}  // namespace conformance

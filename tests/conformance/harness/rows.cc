#include "conformance/harness/rows.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace conformance {
namespace {

bool has_scales_in_front(rowpool_dtype dtype) {
  return dtype == ROWPOOL_INT8_FRONT || dtype == ROWPOOL_INT4_FRONT || dtype == ROWPOOL_INT2_FRONT;
}

int64_t codes_bytes(const Table& table) { return ((table.dim * code_bits(table.dtype)) + 7) / 8; }

int64_t scales_bytes(rowpool_dtype dtype) {
  return has_scales(dtype) ? 2 * bytes_of(scale_type_of(dtype)) : 0;
}

rowpool_float8 or_default(rowpool_float8 format) {
  return format.exponent_bits == 0 ? rowpool_float8{4, 7} : format;
}

// Searches the magnitudes below the top exponent for the nearest. Ties go to an even number of
// steps.
Bytes to_float8(rowpool_float8 format, const Values& row) {
  Values magnitudes(128 - (128 >> or_default(format).exponent_bits));
  for (size_t code = 0; code < magnitudes.size(); ++code) {
    magnitudes[code] = float8_value(format, static_cast<int>(code));
  }
  Bytes codes;
  for (const double value : row) {
    const double size = std::abs(value);
    auto code =
        std::lower_bound(magnitudes.begin(), magnitudes.end() - 1, size) - magnitudes.begin();
    if (code > 0) {
      const double step = magnitudes[code] - magnitudes[code - 1];
      const double middle = magnitudes[code] - (step / 2);
      if (size < middle || (size == middle && std::fmod(magnitudes[code], 2 * step) != 0)) --code;
    }
    codes.push_back(static_cast<uint8_t>(code + (std::signbit(value) ? 128 : 0)));
  }
  return codes;
}

float to_float16(float value) { return static_cast<float>(round_to(ROWPOOL_FLOAT16, value)); }

// The recipes are stated in single precision.
std::optional<Bytes> to_integers(const Table& table, const Values& row, rowpool_recipe recipe) {
  const auto [least, greatest] = std::minmax_element(
      row.begin(), row.end(),
      [](double a, double b) { return a < b || (a == b && std::signbit(a) && !std::signbit(b)); });
  const auto high = static_cast<float>(*greatest);
  const auto top_code = static_cast<float>((1 << code_bits(table.dtype)) - 1);
  auto bias = static_cast<float>(*least);
  float scale = (high - bias) / 255;
  float inverse = 255 / (high - bias + 1e-8F);
  if (table.dtype != ROWPOOL_INT8_BACK && recipe == ROWPOOL_RECIPE_DEFAULT) {
    bias = to_float16(bias);
    scale = to_float16((high - bias) / top_code);
    if (scale == 0) scale = 1;
    inverse = 1 / scale;
  }
  const rowpool_dtype scale_type = scale_type_of(table.dtype);
  ScaledRow scaled{{}, round_to(scale_type, scale), round_to(scale_type, bias)};
  if (!all_finite({scaled.scale, scaled.bias})) return {};
  for (const double value : row) {
    const float code = std::rint((static_cast<float>(value) - bias) * inverse);
    scaled.codes.push_back(static_cast<uint8_t>(std::clamp(code, 0.0F, top_code)));
  }
  return pack(table, scaled);
}

}  // namespace

int code_bits(rowpool_dtype dtype) {
  if (dtype == ROWPOOL_INT2_FRONT || dtype == ROWPOOL_INT2_BACK) return 2;
  return dtype == ROWPOOL_INT4_FRONT || dtype == ROWPOOL_INT4_BACK ? 4 : 8;
}

int64_t row_bytes(const Table& table) {
  if (!is_quantized(table.dtype)) return table.dim * bytes_of(table.dtype);
  return codes_bytes(table) + scales_bytes(table.dtype);
}

Bytes pack(const Table& table, const ScaledRow& row) {
  const size_t bits = code_bits(table.dtype);
  Bytes bytes(codes_bytes(table), 0);
  for (size_t at = 0; at < std::min(row.codes.size(), bytes.size() * 8 / bits); ++at) {
    bytes[at * bits / 8] |= row.codes[at] << (at * bits % 8);
  }
  const Bytes scales = encode(scale_type_of(table.dtype), {row.scale, row.bias});
  bytes.insert(has_scales_in_front(table.dtype) ? bytes.begin() : bytes.end(), scales.begin(),
               scales.end());
  return bytes;
}

ScaledRow unpack(const Table& table, const uint8_t* row) {
  const int bits = code_bits(table.dtype);
  const bool in_front = has_scales_in_front(table.dtype);
  const uint8_t* packed = in_front ? row + scales_bytes(table.dtype) : row;
  const uint8_t* scales = in_front ? row : row + codes_bytes(table);
  Bytes codes(table.dim);
  for (int64_t at = 0; at < table.dim; ++at) {
    codes[at] = (packed[at * bits / 8] >> (at * bits % 8)) % (1 << bits);
  }
  const Values pair =
      decode(scale_type_of(table.dtype), {scales, scales + scales_bytes(table.dtype)});
  return {codes, pair[0], pair[1]};
}

double float8_value(rowpool_float8 format, int code) {
  const auto [exponent_bits, bias] = or_default(format);
  const int fractions = 128 >> exponent_bits;
  const int field = code % 128 / fractions;
  const double fraction = static_cast<double>(code % fractions) / fractions;
  const double size =
      field == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, field - bias);
  return code < 128 ? size : -size;
}

Rows decode_rows(const Table& table, const Bytes& bytes) {
  const int64_t each = row_bytes(table);
  Rows rows{{}, Values(bytes.size() / each, 0)};
  if (!is_quantized(table.dtype)) {
    rows.values = decode(table.dtype, bytes);
  } else if (table.dtype == ROWPOOL_FLOAT8) {
    for (const uint8_t code : bytes) rows.values.push_back(float8_value(table.float8, code));
  } else {
    for (size_t row = 0; row < rows.biases.size(); ++row) {
      const auto [codes, scale, bias] = unpack(table, &bytes[row * each]);
      for (const uint8_t code : codes) rows.values.push_back((code * scale) + bias);
      rows.biases[row] = bias;
    }
  }
  return rows;
}

std::optional<Bytes> quantize_row(const Table& table, const Values& row, rowpool_recipe recipe) {
  if (!all_finite(row)) return {};
  if (table.dtype == ROWPOOL_FLOAT8) return to_float8(table.float8, row);
  if (has_scales(table.dtype)) return to_integers(table, row, recipe);
  Bytes bytes = encode(table.dtype, row);
  if (!all_finite(decode(table.dtype, bytes))) return {};
  return bytes;
}

Bytes encode_rows(const Table& table, const Values& values) {
  if (!is_quantized(table.dtype)) return encode(table.dtype, values);
  Bytes bytes;
  for (auto row = values.begin(); row != values.end(); row += table.dim) {
    const std::optional<Bytes> stored = quantize_row(table, {row, row + table.dim});
    if (!stored) throw std::invalid_argument("a row of the test cannot be quantized");
    bytes.insert(bytes.end(), stored->begin(), stored->end());
  }
  return bytes;
}

}  // namespace conformance

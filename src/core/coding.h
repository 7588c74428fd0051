#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "rowpool/rowpool.h"

// Where the parts of a quantized row lie. rowpool_dtype describes the formats.
namespace rowpool {

enum class Codes : uint8_t {
  kNone = 0,
  kFloat8 = ROWPOOL_FLOAT8,
  kInt8Front = ROWPOOL_INT8_FRONT,
  kInt4Front = ROWPOOL_INT4_FRONT,
  kInt2Front = ROWPOOL_INT2_FRONT,
  kInt8Back = ROWPOOL_INT8_BACK,
  kInt4Back = ROWPOOL_INT4_BACK,
  kInt2Back = ROWPOOL_INT2_BACK,
};

constexpr const char* name_of(Codes codes) {
  constexpr const char* kNames[] = {"float8",    "int8_front", "int4_front", "int2_front",
                                    "int8_back", "int4_back",  "int2_back"};
  return kNames[static_cast<int>(codes) - ROWPOOL_FLOAT8];
}

struct Coding {
  Codes codes;
  uint8_t exponent_bits;  // Of float8.
  int8_t exponent_bias;

  [[nodiscard]] ROWPOOL_HOST_DEVICE constexpr bool is_set() const { return codes != Codes::kNone; }

  [[nodiscard]] ROWPOOL_HOST_DEVICE constexpr int bits() const {
    if (codes == Codes::kInt4Front || codes == Codes::kInt4Back) return 4;
    return codes == Codes::kInt2Front || codes == Codes::kInt2Back ? 2 : 8;
  }

  // Of the scale and the bias together.
  [[nodiscard]] ROWPOOL_HOST_DEVICE constexpr int scales_bytes() const {
    if (codes <= Codes::kFloat8) return 0;
    return codes == Codes::kInt8Back ? 8 : 4;
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE constexpr int32_t codes_bytes(int32_t dim) const {
    return ceil_div(dim * bits(), 8);
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE constexpr int32_t row_bytes(int32_t dim) const {
    return codes_bytes(dim) + scales_bytes();
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE constexpr int codes_offset() const {
    return codes < Codes::kInt8Back ? scales_bytes() : 0;
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE constexpr int32_t scales_offset(int32_t dim) const {
    return codes < Codes::kInt8Back ? 0 : codes_bytes(dim);
  }
};

// The rows of an int8 output. A function, since device code cannot refer to a host constant.
ROWPOOL_HOST_DEVICE constexpr Coding int8_output_coding() { return {Codes::kInt8Back, 0, 0}; }

}  // namespace rowpool

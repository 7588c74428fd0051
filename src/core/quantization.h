#pragma once

#include <cmath>
#include <cstdint>

#include "core/arithmetic.h"
#include "core/coding.h"

// The arithmetic of quantized rows. Each step is one IEEE operation in the order of FBGEMM's and
// PyTorch's recipes, so that the bytes are theirs.
namespace rowpool {

class Float8 {
 public:
  ROWPOOL_HOST_DEVICE explicit Float8(Coding coding)
      : shift_(16 + coding.exponent_bits),
        rebias_(static_cast<uint32_t>(127 - coding.exponent_bias) << 23),
        exponent_bits_(coding.exponent_bits) {}

  // Without a float32 subnormal on the way, which some chips flush to zero.
  [[nodiscard]] ROWPOOL_HOST_DEVICE float decode(uint32_t code) const {
    const auto as_normal = bit_cast<float>(((code & 0x7F) << shift_) + rebias_);
    const float magnitude = fminf(as_normal, fmaf(as_normal, 2, -least_normal()));
    return bit_cast<float>(bit_cast<uint32_t>(magnitude) | ((code << 24) & kSign));
  }

  // For a finite value. It saturates below the top exponent, and ties round to even.
  [[nodiscard]] ROWPOOL_HOST_DEVICE uint32_t encode(float value) const {
    return encode(value, 0x7F - (1U << (7 - exponent_bits_)));
  }

  // The same, for any value but NaN, saturating at `top_code`.
  [[nodiscard]] ROWPOOL_HOST_DEVICE uint32_t encode(float value, uint32_t top_code) const {
    const int fraction_bits = 7 - exponent_bits_;
    const float magnitude = smaller(fabsf(value), decode(top_code));
    const uint32_t sign = (bit_cast<uint32_t>(value) & kSign) >> 24;
    if (magnitude < least_normal()) {
      const float steps = magnitude / least_normal() * static_cast<float>(1 << fraction_bits);
      return sign | static_cast<uint32_t>(rintf(steps));
    }
    const auto bits = bit_cast<uint32_t>(magnitude);
    // Without fraction bits, the last digit is the implied 1.
    const uint32_t half = (1U << (shift_ - 1)) - 1 + (((bits | (1U << 23)) >> shift_) & 1);
    return sign | ((bits + half - rebias_) >> shift_);
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE int shift() const { return shift_; }
  [[nodiscard]] ROWPOOL_HOST_DEVICE uint32_t rebias() const { return rebias_; }
  [[nodiscard]] ROWPOOL_HOST_DEVICE float least_normal() const {
    return bit_cast<float>(rebias_ + (1U << 23));
  }

 private:
  static constexpr uint32_t kSign = 0x80000000;

  int shift_;        // Puts a code's fraction at the top of a float32's.
  uint32_t rebias_;  // Then makes its exponent a float32's.
  int exponent_bits_;
};

// The types of a paged cache, beside the data's own.
enum class CacheCodes : uint8_t {
  kNone = 0,
  kE4M3 = ROWPOOL_FLOAT8_E4M3,
  kE5M2 = ROWPOOL_FLOAT8_E5M2,
};

// It saturates, infinity too. Both types have a NaN at 0x7F.
template <CacheCodes kCodes>
ROWPOOL_HOST_DEVICE inline uint32_t encode_for_cache(float value) {
  const uint32_t code = kCodes == CacheCodes::kE4M3
                            ? Float8({Codes::kFloat8, 4, 7}).encode(value, 0x7E)
                            : Float8({Codes::kFloat8, 5, 15}).encode(value, 0x7B);
  return value == value ? code : 0x7F;  // NOLINT(misc-redundant-expression)
}

// The first goes in the low byte.
template <CacheCodes kCodes>
ROWPOOL_HOST_DEVICE inline uint32_t encode_for_cache(float low, float high) {
  return encode_for_cache<kCodes>(low) | (encode_for_cache<kCodes>(high) << 8);
}

ROWPOOL_HOST_DEVICE inline bool is_finite(float value) {
  constexpr uint32_t kExponent = 0x7F800000;
  return (bit_cast<uint32_t>(value) & kExponent) != kExponent;
}

// The least and the greatest of a row's values. As integers in the order of the floats, they merge
// alike in any order, and a NaN ends up at one end.
struct Extent {
  int32_t least = INT32_MAX;
  int32_t greatest = INT32_MIN;

  // Its own inverse.
  ROWPOOL_HOST_DEVICE static int32_t reorder(int32_t bits) {
    return bits < 0 ? bits ^ INT32_MAX : bits;
  }

  ROWPOOL_HOST_DEVICE void merge(const Extent& other) {
    least = smaller(least, other.least);
    greatest = larger(greatest, other.greatest);
  }

  ROWPOOL_HOST_DEVICE void add(float value) {
    const int32_t key = reorder(bit_cast<int32_t>(value));
    merge({key, key});
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE float low() const { return bit_cast<float>(reorder(least)); }
  [[nodiscard]] ROWPOOL_HOST_DEVICE float high() const {
    return bit_cast<float>(reorder(greatest));
  }
  [[nodiscard]] ROWPOOL_HOST_DEVICE bool is_finite() const {
    return rowpool::is_finite(low()) && rowpool::is_finite(high());
  }
};

// How one row's values become integer codes.
struct RowScales {
  float scale;  // These two are stored, and their type holds them exactly.
  float bias;
  float origin;
  float codes_per_unit;
  float top_code;

  // For Codes::kInt8Back.
  ROWPOOL_HOST_DEVICE static RowScales in_float32(const Extent& extent) {
    const float range = extent.high() - extent.low();
    return {range / 255, extent.low(), extent.low(), 255 / (range + 1e-8F), 255};
  }

  // For any integer codes. to_float16(x) is the nearest float16, as a float.
  template <class ToFloat16>
  ROWPOOL_HOST_DEVICE static RowScales of(const Extent& extent, Coding coding,
                                          rowpool_recipe recipe, const ToFloat16& to_float16) {
    if (coding.codes == Codes::kInt8Back) return in_float32(extent);
    if (recipe == ROWPOOL_RECIPE_ROUND_LAST) {
      RowScales scales = in_float32(extent);
      scales.scale = to_float16(scales.scale);
      scales.bias = to_float16(scales.bias);
      return scales;
    }
    const auto top_code = static_cast<float>((1 << coding.bits()) - 1);
    const float bias = to_float16(extent.low());
    const float rounded = to_float16((extent.high() - bias) / top_code);
    const float scale = rounded == 0 ? 1 : rounded;
    return {scale, bias, bias, 1 / scale, top_code};
  }

  // False also for an extent that is not finite.
  [[nodiscard]] ROWPOOL_HOST_DEVICE bool can_be_stored() const {
    return is_finite(scale) && is_finite(bias);
  }

  // What an int8 output holds for a result that cannot be stored: codes of 0.
  ROWPOOL_HOST_DEVICE static RowScales not_a_number() {
    const auto nan = bit_cast<float>(0x7FC00000U);
    return {nan, nan, 0, 0, 0};
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE uint32_t encode(float value) const {
    // Adding 2^23 rounds to an integer, ties to even, and leaves it in the low bits.
    const float steps = fminf(fmaxf((value - origin) * codes_per_unit, 0), top_code);
    return bit_cast<uint32_t>(steps + 0x1p23F) & 0xFF;
  }
};

}  // namespace rowpool

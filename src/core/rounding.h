#pragma once

#include <cmath>
#include <cstdint>

#include "core/arithmetic.h"
#include "core/types.h"

namespace rowpool {

// The noise for rounding one row in one step. It has no state, so any thread can draw any column.
class RoundingNoise {
 public:
  static constexpr int kColumnsPerDraw = 4;

  RoundingNoise() = default;  // So that shared memory can hold one.
  ROWPOOL_HOST_DEVICE RoundingNoise(int64_t seed, int64_t step)
      : key_(absorb(absorb(0, seed), step)) {}

  [[nodiscard]] ROWPOOL_HOST_DEVICE RoundingNoise of_row(uint32_t table, uint32_t row) const {
    return RoundingNoise(absorb(key_, (uint64_t{table} << 32) | row));
  }

  // 16 bits for each of the four columns from `column`, a multiple of four, lowest bits first.
  [[nodiscard]] ROWPOOL_HOST_DEVICE uint64_t draw(uint32_t column) const {
    return absorb(key_, column);
  }

 private:
  ROWPOOL_HOST_DEVICE explicit RoundingNoise(uint64_t key) : key_(key) {}

  // The constants are SplitMix64's.
  ROWPOOL_HOST_DEVICE static uint64_t absorb(uint64_t key, uint64_t value) {
    uint64_t mixed = key + ((value + 1) * 0x9E3779B97F4A7C15);
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB;
    return mixed ^ (mixed >> 31);
  }

  uint64_t key_;
};

// Picks one of the two 16-bit neighbours of `value`, so that the expected result is `value`.
// The result converts to `type` exactly. A NaN must be quiet, as arithmetic leaves it.
ROWPOOL_HOST_DEVICE inline float round_stochastically(float value, FloatType type, uint16_t noise) {
  const bool is_half = type == FloatType::kFloat16;
  const uint32_t dropped = is_half ? 0x1FFF : 0xFFFF;
  // fp16's subnormals are spaced like its lowest normal numbers, so they are rounded up there.
  const float least_normal = is_half ? 0x1p-14F : 0.0F;
  const bool is_lifted = fabsf(value) < least_normal;
  const float lift = copysignf(least_normal, value);
  if (is_lifted) value += lift;
  const uint32_t added = value == value ? noise & dropped : 0;  // NOLINT(misc-redundant-expression)
  const auto rounded = bit_cast<float>((bit_cast<uint32_t>(value) + added) & ~dropped);
  return is_lifted ? rounded - lift : rounded;
}

}  // namespace rowpool

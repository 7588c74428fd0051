#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "gpu/vendor/vendor.h"

// Settings travel as doubles, for the sake of float64 rows. Not every chip can convert one.
namespace rowpool::gpu {

// The float nearest to the double with these bits, by integer arithmetic. Subnormals become zero.
ROWPOOL_DEVICE float nearest_float(uint64_t bits) {
  constexpr int kDropped = 52 - 23;
  constexpr uint64_t kSign = uint64_t{1} << 63;
  constexpr uint64_t kInfinity = uint64_t{0x7FF} << 52;
  constexpr uint64_t kBiasGap = uint64_t{1023 - 127} << 52;
  constexpr uint32_t kLeastNormal = 0x00800000;
  constexpr uint32_t kFloatInfinity = 0x7F800000;
  const uint64_t size = bits & ~kSign;
  if (size > kInfinity) return bit_cast<float>(uint32_t{INT32_MAX});
  const uint64_t rebiased = larger(size, kBiasGap) - kBiasGap;
  const uint64_t to_even = (uint64_t{1} << (kDropped - 1)) - 1 + ((rebiased >> kDropped) & 1);
  const auto rounded =
      static_cast<uint32_t>(smaller<uint64_t>((rebiased + to_even) >> kDropped, kFloatInfinity));
  return bit_cast<float>(static_cast<uint32_t>((bits & kSign) >> 32) |
                         (rounded < kLeastNormal ? 0 : rounded));
}

template <class Scalar>
ROWPOOL_DEVICE Scalar read_setting(const double& setting) {
  if (kHasDouble) return static_cast<Scalar>(setting);
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &setting, sizeof(bits));
  return nearest_float(bits);
}

}  // namespace rowpool::gpu

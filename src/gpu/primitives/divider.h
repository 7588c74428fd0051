#pragma once

#include <cstdint>

#include "core/arithmetic.h"

namespace rowpool::gpu {

// Divides by a number that is fixed for a launch.
template <class Index>
struct Divider {
  Index divisor;

  static Divider by(Index divisor) { return {divisor}; }

  [[nodiscard]] ROWPOOL_HOST_DEVICE Index quotient(Index value) const { return value / divisor; }
};

// Below 2^31 a multiplication does it, in a tenth of the instructions. The multiplier is
// 2^(32 + shift) / divisor, rounded up, without its top bit.
template <>
struct Divider<uint32_t> {
  uint32_t divisor;
  uint32_t multiplier;
  uint32_t shift;

  static Divider by(uint32_t divisor) {
    const int shift = ceil_log2(divisor);
    const uint64_t excess = (uint64_t{1} << shift) - divisor;
    return {divisor, static_cast<uint32_t>(((excess << 32) / divisor) + 1),
            static_cast<uint32_t>(shift)};
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE uint32_t quotient(uint32_t value) const {
    return (static_cast<uint32_t>((uint64_t{value} * multiplier) >> 32) + value) >> shift;
  }
};

}  // namespace rowpool::gpu

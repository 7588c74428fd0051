#pragma once

#include <cstdint>

#include "core/types.h"
#include "gpu/vendor/vendor.h"

namespace rowpool::gpu {

ROWPOOL_DEVICE int64_t load_index(const void* at, bool is_64_bit) {
  return is_64_bit ? load_read_only(static_cast<const int64_t*>(at))
                   : load_read_only(static_cast<const int32_t*>(at));
}

ROWPOOL_DEVICE int64_t load_index(const IndexArray& array, uint32_t position) {
  return load_index(address_of(array.data, position, array.bytes_each()), array.is_64_bit);
}

// An index whose load need not have arrived until it is read. load_index waits at once, to extend
// the sign of an int32.
class PendingIndex {
 public:
  PendingIndex() = default;

  // Without an array, which must then count as 64-bit, it is `position` itself.
  ROWPOOL_DEVICE PendingIndex(const IndexArray& array, int64_t position)
      : low_(static_cast<uint32_t>(position)), high_(static_cast<uint32_t>(position >> 32)) {
    if (array.data == nullptr) return;
    const int words_log2 = array.is_64_bit ? 1 : 0;
    const uint32_t* at = static_cast<const uint32_t*>(array.data) + (position << words_log2);
    low_ = load_read_only(at);
    if (array.is_64_bit) high_ = load_read_only(at + 1);
  }

  ROWPOOL_DEVICE PendingIndex(const void* at, bool is_64_bit)
      : low_(load_read_only(static_cast<const uint32_t*>(at))),
        high_(is_64_bit ? load_read_only(static_cast<const uint32_t*>(at) + 1) : 0) {}

  // These two take fewer instructions than read(). `limit` is at most 2^31.
  [[nodiscard]] ROWPOOL_DEVICE bool is_below(uint32_t limit) const {
    return high_ == 0 && low_ < limit;
  }
  [[nodiscard]] ROWPOOL_DEVICE uint32_t low_word() const { return low_; }

  [[nodiscard]] ROWPOOL_DEVICE int64_t read(const IndexArray& array) const {
    return array.is_64_bit ? static_cast<int64_t>((uint64_t{high_} << 32) | low_)
                           : static_cast<int32_t>(low_);
  }

 private:
  uint32_t low_;
  uint32_t high_;
};

// Those from `first`, all in flight at once. From `end` on they are 0.
template <int kCount>
ROWPOOL_DEVICE void load_indices(const IndexArray& array, uint32_t first, uint32_t end,
                                 int64_t (&indices)[kCount]) {
  const auto load_as = [&](auto zero) {
    using Index = decltype(zero);
    const auto* at = reinterpret_cast<const Index*>(address_of(array.data, first, sizeof(Index)));
    ROWPOOL_UNROLL
    for (int i = 0; i < kCount; ++i) indices[i] = first + i < end ? load_read_only(at + i) : zero;
  };
  array.is_64_bit ? load_as(int64_t{}) : load_as(int32_t{});
}

}  // namespace rowpool::gpu

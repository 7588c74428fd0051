#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "gpu/vendor/vendor.h"

namespace rowpool::gpu {

// A lane's share of a row, in fp32.
template <int kCount>
struct Floats {
  float at[kCount];
};

ROWPOOL_DEVICE int lane_in_warp() { return thread_index() & (warp_size() - 1); }

// Adds `value` over the lanes of a warp whose numbers differ only in the bits from `first_bit` up
// to `end_bit`, both powers of two. The whole warp calls it; all those lanes get the sum.
ROWPOOL_DEVICE float sum_over_lanes(float value, int first_bit, int end_bit) {
  for (int bit = first_bit; bit < end_bit; bit *= 2) {
    value += bit_cast<float>(shuffle(bit_cast<uint32_t>(value), lane_in_warp() ^ bit));
  }
  return value;
}

// Adjacent lanes, a power of two of them, that serve one row together. A block is cut into equal
// groups. The whole warp must call the collectives, also its groups that have no work.
class LaneGroup {
 public:
  ROWPOOL_DEVICE explicit LaneGroup(int size_log2) : size_log2_(size_log2) {}

  [[nodiscard]] ROWPOOL_DEVICE int size() const { return 1 << size_log2_; }
  [[nodiscard]] ROWPOOL_DEVICE int lane() const { return thread_index() & (size() - 1); }
  [[nodiscard]] ROWPOOL_DEVICE int index() const { return thread_index() >> size_log2_; }
  [[nodiscard]] ROWPOOL_DEVICE int count_in(int threads) const { return threads >> size_log2_; }

  // The `value` that lane `source` of this group holds.
  [[nodiscard]] ROWPOOL_DEVICE uint32_t read(uint32_t value, int source) const {
    return shuffle(value, (lane_in_warp() & -size()) + source);
  }

  [[nodiscard]] ROWPOOL_DEVICE float sum(float value) const {
    return sum_over_lanes(value, 1, size());
  }

  // Adds, lane by lane, over the groups within each `span` lanes of a warp.
  template <int kCount>
  ROWPOOL_DEVICE void add_across(int span, Floats<kCount>& values) const {
    if (span == size()) return;
    ROWPOOL_UNROLL
    for (float& value : values.at) value = sum_over_lanes(value, size(), span);
  }

  // Adds, lane by lane, over all the groups of a block, in a fixed order. The whole block calls it,
  // and group 0 gets the sums.
  template <int kThreads, int kCount>
  ROWPOOL_DEVICE void add_across_block(Floats<kCount>& values) const {
    ROWPOOL_SHARED Floats<kCount> of_warps[kThreads];
    add_across(warp_size(), values);
    sync_block();  // An earlier call may still be reading.
    of_warps[thread_index()] = values;
    sync_block();
    if (index() != 0) return;
    for (int thread = lane() + warp_size(); thread < kThreads; thread += warp_size()) {
      ROWPOOL_UNROLL
      for (int i = 0; i < kCount; ++i) values.at[i] += of_warps[thread].at[i];
    }
  }

 private:
  int size_log2_;
};

// Positions from `begin` up to `end`.
struct Range {
  uint32_t begin;
  uint32_t end;

  [[nodiscard]] ROWPOOL_DEVICE uint32_t length() const { return end - begin; }

  // Part `index` of `count` nearly equal parts. The last ones may be empty.
  [[nodiscard]] ROWPOOL_DEVICE Range part(uint32_t index, uint32_t count) const {
    const uint32_t each = ceil_div(length(), count);
    return {smaller(begin + (index * each), end), smaller(begin + ((index + 1) * each), end)};
  }
};

}  // namespace rowpool::gpu

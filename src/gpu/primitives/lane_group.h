#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "gpu/primitives/wide_access.h"

namespace rowpool::gpu {

ROWPOOL_DEVICE int lane_in_warp() { return thread_index() & (warp_size() - 1); }

// The `value` of the lane whose number differs from this one's in `bit`. The whole warp calls it.
template <class T>
ROWPOOL_DEVICE T exchange(const T& value, int bit) {
  auto words = bit_cast<Words<sizeof(T) / 4>>(value);
  ROWPOOL_UNROLL
  for (uint32_t& word : words.at) word = shuffle(word, lane_in_warp() ^ bit);
  return bit_cast<T>(words);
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

  // Joins the values of the group's lanes. All of them get the result.
  template <class Scalar, class Join>
  [[nodiscard]] ROWPOOL_DEVICE Scalar reduce(Scalar value, const Join& join) const {
    for (int bit = 1; bit < size(); bit *= 2) value = join(value, exchange(value, bit));
    return value;
  }

  template <class Scalar>
  [[nodiscard]] ROWPOOL_DEVICE Scalar sum(Scalar value) const {
    return reduce(value, [](Scalar a, Scalar b) { return a + b; });
  }

  // Merges, lane by lane, the parts of the groups within each `span` lanes of a warp.
  template <class Part>
  ROWPOOL_DEVICE void merge_across(int span, Part& part) const {
    ROWPOOL_NO_UNROLL
    for (int bit = size(); bit < span; bit *= 2) part.merge(exchange(part, bit));
  }

  // Merges, lane by lane, the parts of all the groups of a block, in a fixed order. The whole block
  // calls it, and group 0 gets the result. Shared memory holds kAtOnce parts: whole warps' worth.
  template <int kAtOnce, class Part>
  ROWPOOL_DEVICE void merge_across_block(int threads, Part& part) const {
    ROWPOOL_SHARED(Part of_warps[kAtOnce]);
    merge_across(warp_size(), part);
    for (int first = warp_size(); first < threads; first += kAtOnce) {
      sync_block();  // An earlier round may still be reading.
      const int slot = thread_index() - first;
      if (slot >= 0 && slot < kAtOnce) of_warps[slot] = part;
      sync_block();
      if (index() != 0) continue;
      ROWPOOL_NO_UNROLL
      for (int other = lane(); other < smaller(kAtOnce, threads - first); other += warp_size()) {
        part.merge(of_warps[other]);
      }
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

#pragma once

#include <cstdint>

#include "gpu/primitives/lane_group.h"
#include "gpu/tuning/backward.h"

namespace rowpool::gpu {

// Sorts up to kItems items a thread by one byte of their `key`, stably. It lives in shared memory,
// and the whole block calls it. Thread d, for each value d of a byte, keeps the accounts of that
// value.
template <class Item, int kItems>
class TileSorter {
 public:
  Item items[kSortThreads * kItems];

  ROWPOOL_DEVICE static uint32_t digit_of(const Item& item, int pass) {
    return with_low_byte(0, item.key, pass);
  }

  // Fills `items` from `source`, which may be `items`. A barrier must come before they are read.
  // Each thread calls counted(how many have its digit) as soon as it knows, and returns where they
  // start. Unless the tile is full, the last digit's count may be too high.
  template <class Counted>
  ROWPOOL_DEVICE uint32_t sort(const Item* source, int count, int pass, const Counted& counted) {
    // A warp takes adjacent items, a row of lanes at a time, and ranks each among its equals.
    const int rows = round_up(ceil_div(count, kSortThreads), kRowsAtOnce);
    const int first = (warp() * rows * warp_size()) + lane_in_warp();
    const int left = smaller(count - first, rows * warp_size());
    Item own[kItems];
    ROWPOOL_UNROLL
    for (int i = 0; i < kItems; ++i) {
      own[i] = i * warp_size() < left ? source[first + (i * warp_size())] : Item{UINT32_MAX, 0};
    }
    uint16_t* const counts = counts_[warp()];
    ROWPOOL_UNROLL
    for (int digit = 0; digit < kDigits; digit += warp_size()) counts[digit + lane_in_warp()] = 0;
    uint32_t ranks[kItems / 2] = {};  // Two in a word.
    ROWPOOL_UNROLL
    for (int i = 0; i < kItems; ++i) {
      if (i % kRowsAtOnce == 0 && i >= rows) break;
      const uint32_t digit = digit_of(own[i], pass);
      const Peers peers = peers_of(digit);
      sync_warp();
      const uint32_t earlier = counts[digit];
      sync_warp();
      if (peers.before == 0) counts[digit] = static_cast<uint16_t>(earlier + peers.count);
      ranks[i / 2] |= (earlier + peers.before) << (16 * (i % 2));
    }
    sync_block();

    const uint32_t start = turn_counts_into_starts(counted);
    ROWPOOL_UNROLL
    for (int done = 0; done < kItems; done += kRowsAtOnce) {
      if (done >= rows) break;
      uint32_t places[kRowsAtOnce];
      ROWPOOL_UNROLL
      for (int i = done; i < done + kRowsAtOnce; ++i) {
        places[i - done] =
            counts[digit_of(own[i], pass)] + ((ranks[i / 2] >> (16 * (i % 2))) & 0xFFFF);
      }
      ROWPOOL_UNROLL
      for (int i = 0; i < kRowsAtOnce; ++i) items[places[i]] = own[done + i];
    }
    return start;
  }

  // Reads items thread_index(), and every kSortThreads after it. Some may be stale.
  ROWPOOL_DEVICE void read(Item (&own)[kItems]) const {
    ROWPOOL_UNROLL
    for (int i = 0; i < kItems; ++i) own[i] = items[thread_index() + (i * kSortThreads)];
  }

  // The sum of the lower threads' values. A barrier must lie between two calls.
  ROWPOOL_DEVICE uint32_t sum_before(uint32_t value) {
    uint32_t sum = value;
    ROWPOOL_UNROLL
    for (int distance = 1; distance < warp_size(); distance *= 2) {
      const uint32_t lower = shuffle(sum, lane_in_warp() - distance);
      if (lane_in_warp() >= distance) sum += lower;
    }
    if (lane_in_warp() == warp_size() - 1) warp_sums_[warp()] = sum;
    sync_block();
    ROWPOOL_UNROLL
    for (int lower = 0; lower < kSortThreads / warp_size(); ++lower) {
      if (lower < warp()) sum += warp_sums_[lower];
    }
    return sum - value;
  }

 private:
  static constexpr int kRowsAtOnce = 4;  // With no branch between them, their waits overlap.
  static constexpr int kMostWarps = kSortThreads / 32;

  ROWPOOL_DEVICE static int warp() { return LaneGroup(ceil_log2(warp_size())).index(); }

  template <class Counted>
  ROWPOOL_DEVICE uint32_t turn_counts_into_starts(const Counted& counted) {
    const int warps = kSortThreads / warp_size();
    uint32_t total = 0;
    uint32_t before[kMostWarps];
    ROWPOOL_UNROLL
    for (int other = 0; other < kMostWarps; ++other) {
      before[other] = total;
      if (other < warps) total += counts_[other][thread_index()];
    }
    counted(total);
    const uint32_t start = sum_before(total);
    ROWPOOL_UNROLL
    for (int other = 0; other < kMostWarps; ++other) {
      if (other < warps) {
        counts_[other][thread_index()] = static_cast<uint16_t>(start + before[other]);
      }
    }
    sync_block();
    return start;
  }

  uint16_t counts_[kMostWarps][kDigits];
  uint32_t warp_sums_[kMostWarps];
};

}  // namespace rowpool::gpu

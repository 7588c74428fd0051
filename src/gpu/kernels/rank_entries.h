#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/plan.h"
#include "gpu/primitives/formats.h"
#include "gpu/primitives/lane_group.h"

namespace rowpool::gpu {

struct RankArgs {
  Entries input;
  Entries output;
  int32_t count;
};

// Four keys. Those past the end are the greatest.
ROWPOOL_DEVICE Words<kQuad> keys_from(const RankArgs& args, int32_t first) {
  auto keys = load_words<ReadOnly, kQuad, 4>(address_of(args.input.keys, first, 4),
                                             4 * (args.count - first));
  ROWPOOL_UNROLL
  for (int i = 1; i < kQuad; ++i) keys.at[i] = first + i < args.count ? keys.at[i] : UINT32_MAX;
  return keys;
}

// A stable sort in one launch: an entry's place is the number of entries that go before it. The
// work is quadratic, but spread over the whole device. A warp places four adjacent entries.
template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void rank_entries(const RankArgs args) {
  const LaneGroup warp(ceil_log2(warp_size()));
  const int32_t first = ((block_index() * warp.count_in(kThreads)) + warp.index()) * kQuad;
  if (first >= args.count) return;
  const Words<kQuad> own = keys_from(args, first);

  uint32_t places[kQuad] = {};
  const auto count_before = [&](const Words<kQuad>& keys, int32_t other) {
    ROWPOOL_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      const uint32_t bound = own.at[i] + (other < first ? 1 : 0);  // Earlier equals go first.
      ROWPOOL_UNROLL
      for (const uint32_t key : keys.at) places[i] += key < bound ? 1 : 0;
    }
  };
  int32_t other = warp.lane() * kQuad;
  for (; other + kQuad <= args.count; other += warp_size() * kQuad) {
    count_before(load_wide<ReadOnly, kQuad>(address_of(args.input.keys, other, 4)), other);
  }
  if (other < args.count) count_before(keys_from(args, other), other);

  ROWPOOL_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    uint32_t place = warp.sum(places[i]);
    ROWPOOL_UNROLL
    for (int earlier = 0; earlier < i; ++earlier) place += own.at[earlier] == own.at[i] ? 1 : 0;
    if (warp.lane() != i || first + i >= args.count) continue;
    args.output.keys[place] = own.at[i];
    args.output.positions[place] = args.input.positions[first + i];
  }
}

}  // namespace rowpool::gpu

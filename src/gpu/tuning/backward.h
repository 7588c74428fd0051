#pragma once

#include <cstdint>

#include "gpu/tuning/tables.h"

// Launch settings for the plan and the update, as pure functions of the problem and the device.
namespace rowpool::gpu {

// ---- Plan. None of it changes a bit. ----

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kSortThreads = kDigits;
constexpr int kResidentSortBlocks = 4;

// For a kernel that has a block for each tile of each segment, and checks `num_bags` on the side.
int blocks_to_sort(int32_t num_ids, int32_t segments, int32_t num_bags, const DeviceTraits& device);

// ---- Update ----

// A tile of sorted ids and the start of the next. A byte numbers them.
constexpr int kWindow = 256;
constexpr int kLeastUpdateThreads = 128;

// A lane holds several quads of a row, this many columns apart, so that eight lanes load adjacent
// bytes and a warp still works on several rows at once.
constexpr int kStripeLanes = 8;
constexpr int kStripeColumns = kStripeLanes * kQuad;

// The group for a row, if each lane holds `quads`.
ROWPOOL_HOST_DEVICE constexpr int striped_lanes_log2(int32_t dim, int quads, int warp_size) {
  if (dim <= kStripeColumns) return quad_lanes_log2(dim, warp_size);
  return lanes_log2_for(ceil_div(dim, kStripeColumns * quads) * kStripeLanes, warp_size);
}

// The moves in which a warp covers a row.
ROWPOOL_HOST_DEVICE constexpr int sweeps_for(int32_t dim, int quads, int warp_size) {
  return ceil_div(dim, warp_size * quads * kQuad);
}

// How the sweeps along a row, over all its layers, are shared among blocks when a gradient is
// written. It changes no bit.
struct Sections {
  int32_t count;
  uint32_t sweeps_each;
};

Sections choose_sections(int32_t tiles, int64_t sweeps, const DeviceTraits& device);

// The last parts of an update, or all of a small one, have several blocks each, which share out
// their rows. It changes no bit.
struct RowShares {
  int32_t first_shared;
  int32_t log2;

  template <class Count>
  [[nodiscard]] ROWPOOL_HOST_DEVICE Count blocks_for(Count parts) const {
    return first_shared + ((parts - first_shared) << log2);
  }
};

RowShares choose_row_shares(int64_t parts, int32_t widest_dim, const DeviceTraits& device);

// How blocks share the zeroing of the rows that get no gradient. With no ranges, it is quicker to
// zero all the rows beforehand.
struct Zeroing {
  uint32_t ranges;
  uint32_t rows_each;
};

Zeroing choose_zeroing(uint32_t rows, int32_t row_bytes, const DeviceTraits& device);

// Blocks for a kernel that looks through `candidates` for the few that need work, in each
// of `sections`.
int choose_finishing_blocks(int64_t candidates, const DeviceTraits& device, int64_t sections = 1);

}  // namespace rowpool::gpu

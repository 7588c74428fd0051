#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "gpu/tuning/device_traits.h"

// Launch settings for the table kernels, as pure functions of the problem and the device.
namespace rowpool::gpu {

// What a lane loads of a row at once in forward, if all the tables have one floating-point type.
constexpr int kPieceBytes = 16;
// Loads that a lane issues before it waits. More costs more in occupancy than it hides.
constexpr int kRowsInFlight = 4;
// Small blocks free their place sooner when bags are uneven. One warp of the widest vendor.
constexpr int kPoolThreads = 128;
constexpr int kBlockThreads = 256;

// The group for a row of `pieces` pieces: a lane for each, up to a warp.
ROWPOOL_HOST_DEVICE constexpr int lanes_log2_for(int pieces, int warp_size) {
  return ceil_log2(smaller(pieces, warp_size));
}

ROWPOOL_HOST_DEVICE constexpr int row_lanes_log2(int32_t dim, int lane_columns, int warp_size) {
  return lanes_log2_for(ceil_div(dim, lane_columns), warp_size);
}

// A bag is long only above this many ids, so each long bag covers a multiple of it.
constexpr uint32_t kIdsPerTicket = 128;

// What a lane holds of a quantized row, or of any row when formats mix: 16 bytes of fp16 output.
constexpr int kServedColumns = 8;

// Where types mix, a lane holds four columns whatever their type: 16 bytes of fp32.
constexpr int kQuad = 4;

ROWPOOL_HOST_DEVICE constexpr int quad_lanes_log2(int32_t dim, int warp_size) {
  return lanes_log2_for(ceil_div(dim, kQuad), warp_size);
}

struct PoolShape {
  int32_t batch_size;
  int32_t num_bags;
  int32_t num_ids;           // The buffer's length, so only a hint.
  int64_t lanes_per_sample;  // Over all the features.
};

struct PoolTuning {
  // How many groups share each bag, if that many fit in a warp. This orders the sums, so it must
  // not follow the hint.
  int ways_log2;
  int bags_per_group;  // For 16 lanes or more.
  int bags_per_narrow_group;
  int ids_ahead;  // How far ahead of itself a block prefetches.
  int bags_ahead;
};

PoolTuning choose_pool_tuning(const PoolShape& shape, const DeviceTraits& device);

// The lane groups that cover a row, side by side.
constexpr int32_t slices_of(int32_t dim, int lane_columns, int warp_size) {
  return ceil_div(dim, lane_columns * warp_size);
}

// A group that takes several one-id bags at once has a lane for each.
constexpr int bags_per_group_of(int lanes_log2, const PoolTuning& tuning) {
  if (1 << lanes_log2 < kRowsInFlight) return 1;
  return lanes_log2 < 4 ? tuning.bags_per_narrow_group : tuning.bags_per_group;
}

// The lanes that share a bag: one group, or several if the batch is small.
ROWPOOL_HOST_DEVICE constexpr int team_log2_for(int lanes_log2, const PoolTuning& tuning,
                                                int warp_size) {
  return smaller(lanes_log2 + tuning.ways_log2, ceil_log2(warp_size));
}

// Where a warp has too few lanes for all the ways, the slices are narrowed: halved so many times.
// They keep the lanes that load a cache line of floats.
constexpr int most_halvings(int warp_size) { return ceil_log2(warp_size) - 3; }

constexpr int halved_lanes_log2(int lanes_log2, int halvings, int warp_size) {
  return smaller(lanes_log2, ceil_log2(warp_size) - halvings);
}

// Each slice of a served table costs more, and a lane may load as little as two bytes of it.
constexpr int slice_halvings(const PoolTuning& tuning, bool serves, int warp_size) {
  return clamp(tuning.ways_log2 - (serves ? 1 : 0), 0, most_halvings(warp_size));
}

// How a batch in blocks is cut into tiles, whatever the width of their rows. Each section has all
// the slots, and takes every so many slices. It changes no bit.
struct TileSlots {
  int32_t bags_log2;
  uint32_t count;
  int32_t sections;
};

struct BlocksShape {
  int32_t num_bags;
  int32_t num_blocks;
  int32_t mean_dim;  // Over the features.
  int32_t widest_dim;
};

TileSlots choose_tile_slots(const BlocksShape& shape, const PoolTuning& tuning,
                            const DeviceTraits& device);

// The blocks at the end of a pooled launch, which look for long bags. Each section has a thread for
// each ticket, and takes every so many slices. It changes no bit.
struct LongBagBlocks {
  uint32_t per_section;
  int32_t sections;
};

LongBagBlocks choose_long_bag_blocks(int32_t tickets, int64_t mean_slices,
                                     const DeviceTraits& device);

// Ids that a block of the unpooled forward copies.
constexpr int kCopyThreads = 128;
constexpr int kMostIdsPerCopyBlock = kCopyThreads * kRowsInFlight;
int choose_ids_per_copy_block(int32_t num_ids, int lanes_log2, int64_t output_row_bytes,
                              const DeviceTraits& device);

// Ids that a block takes when it computes their weights' gradients.
int choose_ids_per_dot_block(int32_t num_ids, int lanes_log2, const DeviceTraits& device);

// Blocks for a kernel that walks the ids and checks the offsets on the side, even if few bags
// have ids.
int blocks_to_walk(int32_t num_ids, int ids_per_block, int32_t num_bags);

}  // namespace rowpool::gpu

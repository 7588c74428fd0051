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

// Ids that a block takes when it lists a plan's entries.
int choose_ids_per_list_block(int32_t num_ids, const DeviceTraits& device);

// Ids that a block takes when it computes their weights' gradients.
int choose_ids_per_dot_block(int32_t num_ids, int lanes_log2, const DeviceTraits& device);

// How the sweeps along a row, over all its layers, are shared among blocks when a gradient is
// written. It changes no bit.
struct Sections {
  int32_t count;
  uint32_t sweeps_each;
};

Sections choose_sections(int32_t tiles, int64_t sweeps, const DeviceTraits& device);

// Whether comparing all pairs of keys beats the launches of a radix sort.
inline bool is_short_sort(int64_t count, const DeviceTraits& device) {
  return count * count <= 1024 * device.resident_threads();
}

// How blocks share the zeroing of the rows that get no gradient. With no ranges, it is quicker to
// zero all the rows beforehand.
struct Zeroing {
  uint32_t ranges;
  uint32_t rows_each;
};

Zeroing choose_zeroing(uint32_t rows, int32_t row_bytes);

// Blocks for a kernel that walks the ids and checks the offsets on the side, even if few bags
// have ids.
int blocks_to_walk(int32_t num_ids, int ids_per_block, int32_t num_bags);

// Blocks for a kernel that looks through `candidates` for the few that need work, in each
// of `sections`.
constexpr int kResidentFinishingBlocks = 3;
int choose_finishing_blocks(int64_t candidates, const DeviceTraits& device, int64_t sections = 1);

}  // namespace rowpool::gpu

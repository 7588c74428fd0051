#pragma once

#include <cstdint>

#include "gpu/kernels/pool_args.h"

// Which bags a block of threads pools.
namespace rowpool::gpu {

template <class Family>
struct Tile {
  SliceOf<Family> slice;
  WidthClass width;
  uint32_t first_sample;
  uint32_t end_sample;
};

// With one batch size, the host has dealt the tiles out.
template <class Family>
ROWPOOL_DEVICE Tile<Family> own_tile(const PoolArgs& args) {
  int class_index = 0;
  while (block_index() >= args.classes[class_index].end_block) ++class_index;
  const WidthClass width = args.classes[class_index];
  const auto block = static_cast<uint32_t>(block_index() - width.first_block);
  const auto index = static_cast<int32_t>(width.blocks_per_slice.quotient(block));
  const uint32_t samples = (kPoolThreads >> width.team_log2) * width.bags_per_team;
  const uint32_t first_sample = (block - (index * width.blocks_per_slice.divisor)) * samples;
  return {args.locate<Family>(args.slices != nullptr
                                  ? args.slices[width.first_slice + index]
                                  : Slice::of(args.layout.only_table, {}, 0,
                                              index * Family::kColumns << width.lanes_log2)),
          width, first_sample, smaller<uint32_t>(first_sample + samples, args.batch.batch_size)};
}

// With blocks, only the device knows their sizes. Block j of the batch owns the slots from
// first_bags[j] / (bags a tile) + j, which leaves room for its last, partial tile. So one search
// finds a slot's owner. It is all in shared memory, to leave the registers to the rows.
template <class Family>
struct TileSlot {
  Tile<Family> tile;
  int32_t block;

  // All the threads call it. Returns whether the slot has a tile.
  ROWPOOL_DEVICE bool find(const PoolArgs& args) {
    report_bad_blocks(args);
    const uint32_t slot = block_index() % args.slots.count;
    const int owner = last_where_in_block(kPoolThreads, 0, args.batch.blocks.count - 1,
                                          [&](int at) { return first_slot_of(args, at) <= slot; });
    return count_in_block(thread_index() == 0 && start(args, owner, slot)) != 0;
  }

  // The same, for the tile's next slice in this section.
  ROWPOOL_DEVICE bool advance(const PoolArgs& args) {
    const int32_t step = args.slots.sections * Family::kColumns << tile.width.lanes_log2;
    if (tile.slice.columns_left <= step) return false;
    sync_block();
    if (thread_index() == 0) take_slice(args, tile.slice.first_column + step);
    sync_block();
    return true;
  }

 private:
  ROWPOOL_DEVICE static uint32_t first_slot_of(const PoolArgs& args, int32_t block) {
    const auto first = clamp<int64_t>(args.batch.blocks.first_bags[block], 0, args.batch.num_bags);
    return static_cast<uint32_t>(first >> args.slots.bags_log2) + block;
  }

  // Apart from the tiles, since no slot need lead to a bad block.
  ROWPOOL_DEVICE static void report_bad_blocks(const PoolArgs& args) {
    const int64_t thread = (int64_t{block_index()} * kPoolThreads) + thread_index();
    if (thread >= args.batch.blocks.count) return;
    const BatchChecker checker{args.batch, args.layout, args.faults, args.op};
    (void)checker.check_block(static_cast<int32_t>(thread));
  }

  ROWPOOL_DEVICE bool start(const PoolArgs& args, int32_t owner, uint32_t slot) {
    block = owner;
    const Feature feature = args.layout.feature(block / args.batch.blocks.parts);
    const int32_t dim = args.layout.table(feature.table).dim;
    if (!args.batch.is_sound_block(block, dim)) return false;
    const int64_t* first_bag = args.batch.blocks.first_bags + block;
    const int64_t bags = first_bag[1] - first_bag[0];
    const int bags_log2 = args.slots.bags_log2;
    const int64_t first = int64_t{slot - first_slot_of(args, block)} << bags_log2;
    WidthClass& width = tile.width;
    width.lanes_log2 = row_lanes_log2(dim, Family::kColumns, warp_size());
    const auto section = static_cast<int32_t>(block_index() / args.slots.count);
    const int32_t first_column = section * Family::kColumns << width.lanes_log2;
    if (first >= bags || first_column >= dim) return false;
    width.long_bag_lanes_log2 = width.lanes_log2;
    width.team_log2 = team_log2_for(width.lanes_log2, args.tuning, warp_size());
    width.bags_per_team = ceil_div(1 << bags_log2 << width.team_log2, kPoolThreads);
    tile.first_sample = static_cast<uint32_t>(first);
    tile.end_sample = static_cast<uint32_t>(smaller(first + (1 << bags_log2), bags));
    take_slice(args, first_column);
    return true;
  }

  ROWPOOL_DEVICE void take_slice(const PoolArgs& args, int32_t first_column) {
    const BagPlace place{block / args.batch.blocks.parts, block, 0};
    const Feature feature = args.layout.feature(place.feature);
    tile.slice =
        args.slice_at<Family>(place, args.layout.table(feature.table), feature, first_column);
  }
};

}  // namespace rowpool::gpu

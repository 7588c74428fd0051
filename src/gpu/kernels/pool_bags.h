#pragma once

#include <cstdint>

#include "gpu/kernels/pool_args.h"

namespace rowpool::gpu {

// The slices that need one size of lane group, and the blocks that serve them. A block takes
// adjacent bags of one slice, and a slice's blocks are adjacent, so that its hot rows stay cached.
struct WidthClass {
  int32_t end_block;
  int32_t first_block;
  int32_t blocks_per_slice;
  int32_t first_slice;
  int32_t lanes_log2;
  int32_t team_log2;
  int32_t bags_per_team;
};

constexpr int kMostWidthClasses = 8;  // 1 to 128 lanes.

struct PoolBagsArgs : PoolArgs {
  const Slice* slices;  // Null for one table with one feature.
  WidthClass classes[kMostWidthClasses];
};

// One team's bags of one slice.
template <class Reader>
class BagPooler {
 public:
  ROWPOOL_DEVICE BagPooler(const PoolArgs& args, const WidthClass& width, const Slice& slice)
      : args_(args),
        width_(width),
        slice_(slice),
        reader_(args.batch, args.storage, slice, LaneGroup(width.lanes_log2)) {}

  ROWPOOL_DEVICE void pool(int32_t first_sample) {
    if constexpr (Reader::kInFlight == kRowsInFlight) {
      if (width_.bags_per_team > 1 && copy_single_rows(first_sample)) return;
    }
    ROWPOOL_NO_UNROLL
    for (int i = 0; i < width_.bags_per_team; ++i) pool_bag(first_sample + i);
  }

 private:
  [[nodiscard]] ROWPOOL_DEVICE LaneGroup team() const { return LaneGroup(width_.team_log2); }

  [[nodiscard]] ROWPOOL_DEVICE int32_t bag_of(int32_t sample) const {
    return (slice_.feature * args_.batch.batch_size) + sample;
  }

  ROWPOOL_DEVICE void pool_bag(int32_t sample) {
    const bool exists = sample < args_.batch.batch_size;
    const Range ids = exists ? claim_bag(bag_of(sample)) : Range{};
    const int ways_log2 = width_.team_log2 - width_.lanes_log2;
    const int way = team().lane() >> width_.lanes_log2;
    const Range own_ids = ways_log2 == 0 ? ids : ids.part(way, 1 << ways_log2);
    auto result = reader_.combine(own_ids);
    LaneGroup(width_.lanes_log2).merge_across(team().size(), result);
    if (exists && way == 0) args_.store(reader_, bag_of(sample), sample, ids.length(), result);
    args_.report_bad_ids(reader_, slice_, own_ids);
  }

  // The ids to sum here. A bad bag has none. Nor has a long one: its output is zero until
  // pool_long_bags, which bad offsets elsewhere could keep from finishing it, writes it again.
  [[nodiscard]] ROWPOOL_DEVICE Range claim_bag(int32_t bag) const {
    const Batch& batch = args_.batch;
    const auto [begin, end] = load_bounds(batch, bag);
    if (!batch.is_sound(bag, begin, end)) {
      if (slice_.first_byte == 0 && team().lane() == 0) {
        args_.faults.report(
            batch.offset_fault(args_.op, args_.layout.feature(slice_.feature).table, bag));
      }
      return {};
    }
    const Range ids{static_cast<uint32_t>(begin), static_cast<uint32_t>(end)};
    if (args_.is_long(ids, slice_.first_byte + slice_.bytes_left, width_.lanes_log2,
                      width_.team_log2)) {
      if (slice_.first_byte == 0) announce(bag, LongBag(ids, width_.lanes_log2));
      return {};
    }
    return ids;
  }

  ROWPOOL_DEVICE void announce(int32_t bag, const LongBag& long_bag) const {
    ROWPOOL_NO_UNROLL
    for (uint32_t chunk = team().lane(); chunk < long_bag.chunks(); chunk += team().size()) {
      args_.long_bags.tickets[long_bag.ticket_of(chunk)] = {static_cast<uint32_t>(bag), 0};
    }
  }

  // Bags of at most one id need no sum, which leaves registers to have all of a team's bags in
  // flight at once. Does nothing, and returns false, unless all the warp's bags are such.
  ROWPOOL_DEVICE bool copy_single_rows(int32_t first_sample) {
    const Batch& batch = args_.batch;
    const int count = width_.bags_per_team;
    const bool exists = first_sample + count <= batch.batch_size;
    const int32_t first_bag = bag_of(first_sample);
    const int lane = team().lane();
    // Lane i of the team looks after bag i.
    const bool has_bag = exists && lane < count;
    const auto [begin, end] = has_bag ? load_bounds(batch, first_bag + lane) : BagBounds{};
    const bool single =
        exists && (!has_bag || (batch.is_sound(first_bag + lane, begin, end) && end - begin <= 1));
    if (any_in_warp(!single)) return false;
    const auto own_position = static_cast<uint32_t>(begin);
    const uint32_t own_row = reader_.row_at(own_position, static_cast<uint32_t>(end));
    if (any_in_warp(reader_.saw_bad_id())) return false;

    typename Reader::Loaded rows[kRowsInFlight];
    ROWPOOL_UNROLL
    for (int i = 0; i < kRowsInFlight; ++i) {
      rows[i] = reader_.load(team().read(own_row, i), team().read(own_position, i));
    }
    ROWPOOL_UNROLL
    for (int i = 0; i < kRowsInFlight; ++i) {
      typename Reader::Combiner result{};
      result.add(rows[i]);
      if (i < count) args_.store(reader_, first_bag + i, first_sample + i, 1, result);
    }
    return true;
  }

  const PoolArgs& args_;
  const WidthClass& width_;
  const Slice& slice_;
  Reader reader_;
};

// A bag waits for its offsets, then for its ids, then for its rows. One warp of each block shortens
// the first two waits for the blocks a fixed distance after it.
ROWPOOL_DEVICE void prefetch_for_later_blocks(const PoolArgs& args, Range bags) {
  constexpr uint32_t kPerSector = 4;
  const auto fetch = [](const IndexArray& array, Range own, uint32_t ahead, uint32_t count) {
    const uint32_t end = smaller(own.end + ahead, count);
    ROWPOOL_NO_UNROLL
    for (uint32_t next = own.begin + ahead + (thread_index() * kPerSector); next < end;
         next += warp_size() * kPerSector) {
      prefetch(address_of(array.data, next, array.bytes_each()));
    }
  };
  const Batch& batch = args.batch;
  fetch(batch.offsets, bags, args.tuning.bags_ahead, batch.num_offsets);
  // Bad offsets only waste the hints. The cap keeps a long bag from holding this warp up.
  constexpr uint32_t kMostIds = 2048;
  const auto begin =
      static_cast<uint32_t>(load_offset(batch, static_cast<int32_t>(bags.begin))) & INT32_MAX;
  const auto end = static_cast<uint32_t>(load_offset(batch, static_cast<int32_t>(bags.end)));
  fetch(batch.ids, {begin, smaller(end, begin + kMostIds)}, args.tuning.ids_ahead, batch.num_ids);
}

// Occupancy hides the waits, so the registers are capped as low as each variant goes unspilled.
template <class Combiner>
constexpr int resident_pool_blocks() {
  if (!kHasWideLoop<Combiner>) return 6;
  return (Combiner::Format::kType == FloatType::kFloat32 ? 12 : 9) - (Combiner::kWeighted ? 2 : 0);
}

template <class Combiner>
ROWPOOL_KERNEL(kPoolThreads, resident_pool_blocks<Combiner>())
void pool_bags(const PoolBagsArgs args) {
  release_next_kernel();
  int class_index = 0;
  while (block_index() >= args.classes[class_index].end_block) ++class_index;
  const WidthClass width = args.classes[class_index];
  const auto block = static_cast<uint32_t>(block_index() - width.first_block);
  const uint32_t slice_index = block / width.blocks_per_slice;
  const Slice slice =
      args.slices != nullptr
          ? args.slices[width.first_slice + slice_index]
          : Slice::of(args.layout.only_table, {}, 0,
                      static_cast<int32_t>(slice_index * kPieceBytes) << width.lanes_log2);
  const uint32_t tile = block - (slice_index * width.blocks_per_slice);

  const LaneGroup team(width.team_log2);
  const uint32_t tile_samples = team.count_in(kPoolThreads) * width.bags_per_team;
  const uint32_t first_sample = tile * tile_samples;
  if (thread_index() < warp_size()) {
    const uint32_t batch_size = args.batch.batch_size;
    const uint32_t first_bag = slice.feature * batch_size;
    prefetch_for_later_blocks(args, {first_bag + first_sample,
                                     first_bag + smaller(first_sample + tile_samples, batch_size)});
  }
  const auto sample = static_cast<int32_t>(first_sample + (team.index() * width.bags_per_team));
  if constexpr (kHasWideLoop<Combiner>) {
    if (slice.is_wide(args.storage)) {
      BagPooler<RowReader<Combiner, true>>(args, width, slice).pool(sample);
      return;
    }
  }
  BagPooler<RowReader<Combiner, false>>(args, width, slice).pool(sample);
}

}  // namespace rowpool::gpu

#pragma once

#include <cstdint>

#include "gpu/kernels/pool_args.h"
#include "gpu/kernels/pool_long_bags.h"
#include "gpu/kernels/pool_tiles.h"
#include "gpu/kernels/row_reader.h"

namespace rowpool::gpu {

// One team's bags of a tile.
template <class Combiner>
class BagPooler {
 public:
  using Family = typename Combiner::Family;

  ROWPOOL_DEVICE BagPooler(const PoolArgs& args, const Tile<Family>& tile)
      : args_(args), tile_(tile), width_(tile.width), slice_(tile.slice) {}

  ROWPOOL_DEVICE void pool() const {
    if constexpr (Combiner::kHasWideLoop && !Combiner::kHasWinners) {
      if (width_.bags_per_team > 1 && copy_single_rows(sample_of(0))) return;
    }
    ROWPOOL_NO_UNROLL
    for (int turn = 0; turn < width_.bags_per_team; ++turn) {
      read_memory_anew();
      pool_bag(turn);
    }
  }

 private:
  static constexpr bool kServes = Family::kServes;

  // A bag's ids, as far as they are summed here, and whether its result is written here.
  struct Claim {
    Range ids;
    bool writes;
  };

  [[nodiscard]] ROWPOOL_DEVICE LaneGroup group() const { return LaneGroup(width_.lanes_log2); }
  [[nodiscard]] ROWPOOL_DEVICE LaneGroup team() const { return LaneGroup(width_.team_log2); }

  [[nodiscard]] ROWPOOL_DEVICE RowReader<Combiner> make_reader() const {
    return {args_.batch, args_.storage, slice_, group()};
  }

  [[nodiscard]] ROWPOOL_DEVICE int32_t sample_of(int turn) const {
    return static_cast<int32_t>(tile_.first_sample) + (team().index() * width_.bags_per_team) +
           turn;
  }

  [[nodiscard]] ROWPOOL_DEVICE int32_t bag_of(int32_t sample) const {
    return args_.first_bag_of(slice_) + sample;
  }

  // With blocks, narrow rows may leave more teams than a tile has bags.
  [[nodiscard]] ROWPOOL_DEVICE int32_t end_sample() const {
    return Family::kHasBlocks ? static_cast<int32_t>(tile_.end_sample) : args_.batch.batch_size;
  }

  // Which of its team's groups this lane is in.
  [[nodiscard]] ROWPOOL_DEVICE int way() const { return team().lane() >> width_.lanes_log2; }

  [[nodiscard]] ROWPOOL_DEVICE Range own_share(Range ids) const {
    const int ways_log2 = width_.team_log2 - width_.lanes_log2;
    return ways_log2 == 0 ? ids : ids.part(way(), 1 << ways_log2);
  }

  [[nodiscard]] ROWPOOL_DEVICE bool is_long(Range ids) const {
    return args_.is_long(ids, width_.long_bag_lanes_log2, width_.team_log2);
  }

  ROWPOOL_DEVICE void pool_bag(int turn) const {
    const bool exists = sample_of(turn) < end_sample();
    const Claim bag = exists ? claim(bag_of(sample_of(turn))) : Claim{};
    RowReader<Combiner> reader = make_reader();
    Combiner result = reader.combine(own_share(bag.ids));
    read_memory_anew();
    group().merge_across(team().size(), result);
    // Reading the offsets again, in these rarer cases, leaves two more registers to the rows.
    const auto ids_again = [&] {
      return bag.writes ? check_bag<kServes>(args_.batch, known_late(bag_of(sample_of(turn)))).ids
                        : Range{};
    };
    args_.store(slice_, group(), sample_of(turn), args_.mean ? ids_again().length() : 1, result,
                bag.writes && way() == 0);
    if (!any_in_warp(reader.saw_bad_id())) return;
    const Range ids = ids_again();
    if (!is_long(ids)) args_.report_bad_ids<kServes>(slice_, group(), own_share(ids));
  }

  // A bad bag gives zeros. So does a long one that bad offsets hide from pool_long_bags.
  [[nodiscard]] ROWPOOL_DEVICE Claim claim(int32_t bag) const {
    const Batch& batch = args_.batch;
    const auto [ids, is_faulty] = check_bag<kServes>(batch, bag);
    if (is_faulty && slice_.first_column == 0 && team().lane() == 0) {
      args_.faults.report(
          batch.offset_fault(args_.op, args_.layout.feature(slice_.feature).table, bag));
    }
    if (!is_long(ids)) return {ids, true};
    return {{}, !LongBag(ids, width_.long_bag_lanes_log2).is_found(batch, bag)};
  }

  // Bags of at most one id need no sum, which leaves registers to have all of a team's bags in
  // flight at once. Does nothing, and returns false, unless all the warp's bags are such.
  [[nodiscard]] ROWPOOL_DEVICE bool copy_single_rows(int32_t first_sample) const {
    RowReader<Combiner> reader = make_reader();
    if (!reader.is_wide() || (kServes && args_.output.is_int8)) return false;
    const int count = width_.bags_per_team;
    // Without blocks, the tuning rules these out.
    if (Family::kHasBlocks && (count > kRowsInFlight || group().size() < kRowsInFlight ||
                               group().size() != team().size())) {
      return false;
    }
    const bool exists = first_sample + count <= end_sample();
    // Lane i of the team looks after bag i.
    const int lane = team().lane();
    const auto [ids, is_faulty] = exists && lane < count
                                      ? check_bag<kServes>(args_.batch, bag_of(first_sample) + lane)
                                      : CheckedBag{};
    if (any_in_warp(!exists || is_faulty || ids.length() > 1)) return false;
    const uint32_t own_row = reader.template rows_at<1>(ids.begin, ids.end).at[0];
    if (any_in_warp(reader.saw_bad_id())) return false;

    Combiner results[kRowsInFlight];
    reader.combine_singly(own_row, ids.begin, results);
    ROWPOOL_UNROLL
    for (int i = 0; i < kRowsInFlight; ++i) {
      if (i < count) args_.store_floats(slice_, group(), first_sample + i, 1, results[i]);
    }
    return true;
  }

  const PoolArgs& args_;
  const Tile<Family>& tile_;
  const WidthClass& width_;
  const SliceOf<Family>& slice_;
};

// A bag waits for its offsets, then for its ids, then for its rows. One warp of each block shortens
// the first two waits for the blocks a fixed distance after it.
ROWPOOL_DEVICE void prefetch_for_later_blocks(const PoolArgs& args, Range bags, bool weighted) {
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
  const Range ids{begin, smaller(end, begin + kMostIds)};
  fetch(batch.ids, ids, args.tuning.ids_ahead, batch.num_ids);
  if (weighted) fetch({batch.weights, false}, ids, args.tuning.ids_ahead, batch.num_ids);
}

template <class Combiner>
ROWPOOL_DEVICE void pool_tile(const PoolArgs& args, const Tile<typename Combiner::Family>& tile) {
  if (thread_index() < warp_size()) {
    const uint32_t first_bag = args.first_bag_of(tile.slice);
    prefetch_for_later_blocks(
        args, {first_bag + tile.first_sample, first_bag + tile.end_sample},
        Combiner::Family::kHasBlocks ? args.batch.weights != nullptr : Combiner::kWeighted);
  }
  BagPooler<Combiner>(args, tile).pool();
}

// Occupancy hides the waits, so the registers are capped as low as each variant goes unspilled.
template <class Combiner>
constexpr int resident_pool_blocks() {
  using Family = typename Combiner::Family;
  if (Combiner::kHasWinners) return Family::kColumns == 8 ? 6 : 8;
  if (!Combiner::kHasWideLoop) return 9;
  if (Family::kHasHostTables) return 7;
  if (Family::kServes) return Combiner::kWeighted ? 8 : 9;
  return (Family::kColumns == 4 ? 12 : 9) - (Combiner::kWeighted ? 2 : 0);
}

template <class Combiner>
ROWPOOL_KERNEL(kPoolThreads, resident_pool_blocks<Combiner>())
void pool_bags(const PoolArgs argument) {
  const PoolArgs& args = indexable(argument);
  if (!args.runs_beside_plan) wait_for_previous_kernel();  // Or only the last block does.
  if (block_index() >= args.first_long_bag_block) {
    if (args.runs_beside_plan && block_index() == block_count() - 1) {
      wait_for_previous_kernel();
      return;
    }
    pool_long_bags<Combiner>(args);
    return;
  }
  using Family = typename Combiner::Family;
  if constexpr (Family::kHasBlocks) {
    ROWPOOL_SHARED(TileSlot<Family> slot);
    for (bool has_work = slot.find(args); has_work; has_work = slot.advance(args)) {
      pool_tile<Combiner>(args, slot.tile);
    }
  } else if constexpr (Family::kServes || Family::kHasHostTables) {
    // With so many formats or places, there are no registers left for it.
    ROWPOOL_SHARED(Tile<Family> tile);
    if (thread_index() == 0) tile = own_tile<Family>(args);
    sync_block();
    pool_tile<Combiner>(args, tile);
  } else {
    pool_tile<Combiner>(args, own_tile<Family>(args));
  }
}

}  // namespace rowpool::gpu

#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/batch_checks.h"
#include "gpu/kernels/sort.h"

namespace rowpool::gpu {

// The fewest adjacent features that share no table with the others. Their ids are adjacent too, so
// they can be sorted apart.
struct Segment {
  KeyRange keys;  // Of its tables that are not frozen.
  int32_t first_feature;
  int32_t last_feature;
  int32_t table;  // Or kSeveralTables.

  static constexpr int32_t kSeveralTables = -1;
};

struct PlanArgs : SortArgs {
  BatchChecker checker;
  const Segment* segments;  // Null if there is only one.
  Segment only_segment;
  int32_t num_segments;

  [[nodiscard]] ROWPOOL_DEVICE Segment segment(int32_t index) const {
    if (segments == nullptr) return only_segment;
    return segments[index];
  }

  [[nodiscard]] ROWPOOL_DEVICE uint32_t first_id_of(int32_t feature) const {
    return repaired_offset(checker.batch, checker.batch.first_bag_of(feature));
  }
};

// A block's share of the ids. Segment s has the blocks from s + its first id / kSortTile on, which
// are enough, and which a search finds without a sum over the segments.
struct SegmentTile {
  Segment segment;
  Range ids;  // The segment's.
  SortTile tile;

  // The whole block calls it.
  template <int kThreads>
  ROWPOOL_DEVICE static SegmentTile of_this_block(const PlanArgs& args) {
    const auto block = static_cast<uint32_t>(block_index());
    const int index = last_where_in_block(kThreads, 0, args.num_segments - 1, [&](int later) {
      return later + (args.first_id_of(args.segments[later].first_feature) / kSortTile) <= block;
    });
    const Segment segment = args.segment(index);
    const Range ids{args.first_id_of(segment.first_feature),
                    args.first_id_of(segment.last_feature + 1)};
    const uint32_t own = block - index - (ids.begin / kSortTile);
    const bool exists = ids.begin < ids.end && own < ceil_div<uint32_t>(ids.length(), kSortTile);
    return {segment, ids, exists ? SortTile::of(index, segment.keys, ids, own) : SortTile{}};
  }
};

// Some bag of a segment's, even if the offsets are bad. Bags are often of one length, so the search
// starts where the id would then be.
ROWPOOL_DEVICE int32_t find_bag(const Batch& batch, Range bags, Range ids, uint32_t position) {
  const auto starts_by = [&](int bag) { return load_offset(batch, bag) <= position; };
  const float share =
      (static_cast<float>(position - ids.begin) + 0.5F) / static_cast<float>(ids.length());
  const auto ahead = static_cast<uint32_t>(share * static_cast<float>(bags.length()));
  const auto guess = static_cast<int32_t>(smaller(bags.begin + ahead, bags.end - 1));
  const auto first = static_cast<int32_t>(bags.begin);
  if (guess == first || starts_by(guess)) {
    return last_where_near(guess, static_cast<int32_t>(bags.end - 1), starts_by);
  }
  return guess - 1 -
         last_where_near(0, guess - first - 1, [&](int back) { return !starts_by(guess - back); });
}

template <int kThreads>
ROWPOOL_DEVICE void list_ids_without_bags(const PlanArgs& args) {
  const Batch& batch = args.checker.batch;
  const auto num_ids = static_cast<uint32_t>(batch.num_ids);
  const Range live{args.first_id_of(0), args.first_id_of(args.checker.layout.num_features)};
  if (live.length() == num_ids) return;
  const int64_t first = int64_t{kSortTile} * block_index();
  const auto end = smaller<int64_t>(first + kSortTile, num_ids);
  for (int64_t position = first + thread_index(); position < end; position += kThreads) {
    if (position >= live.begin && position < live.end) continue;
    args.grouping.entries[position] = {kNoKey, static_cast<uint32_t>(position)};
  }
}

// Clears the header and the sort's workspace, finds each id's bag, and writes the entries of the
// ids that have none.
template <int kThreads, int kItems>
ROWPOOL_KERNEL(kThreads, 2048 / kThreads)
void list_bags(const PlanArgs args) {
  // A thread follows adjacent ids. The padding spreads the threads over the banks.
  ROWPOOL_SHARED(int32_t found[kThreads][kItems + 1]);
  release_next_kernel();
  args.clear<kThreads>();
  const Batch& batch = args.checker.batch;
  list_ids_without_bags<kThreads>(args);

  const auto [segment, ids, tile] = SegmentTile::of_this_block<kThreads>(args);
  const Range bags{static_cast<uint32_t>(batch.first_bag_of(segment.first_feature)),
                   static_cast<uint32_t>(batch.first_bag_of(segment.last_feature + 1))};
  if (tile.count == 0 || bags.begin >= bags.end) return;
  const int first = thread_index() * kItems;
  const int count = smaller(tile.count - first, kItems);
  if (count > 0) {
    const auto last_bag = static_cast<int32_t>(bags.end - 1);
    int32_t bag = find_bag(batch, bags, ids, tile.begin + first);
    ROWPOOL_NO_UNROLL
    for (int done = 0; done < count; bag = smaller(bag + 1, last_bag)) {
      const auto position = static_cast<int32_t>(tile.begin + first + done);
      int32_t left = repaired_offset(batch, bag + 1) - position;
      if (left <= 0) {  // Empty bags.
        bag = last_where_near(bag, last_bag,
                              [&](int later) { return load_offset(batch, later) <= position; });
        left = repaired_offset(batch, bag + 1) - position;
      }
      const int end = done + clamp(left, 1, count - done);
      for (; done < end; ++done) found[thread_index()][done] = bag;
    }
  }
  sync_block();
  ROWPOOL_UNROLL
  for (int i = 0; i < kItems; ++i) {
    const uint32_t index = thread_index() + (i * kThreads);
    if (tile.has_own(i)) {
      args.grouping.bags[tile.begin + index] = found[index / kItems][index % kItems];
    }
  }
}

// One tile's ids, as entries.
template <int kItems>
class KeyLister {
 public:
  ROWPOOL_DEVICE KeyLister(const PlanArgs& args, const Segment& segment, const SortTile& tile)
      : args_(args), batch_(args.checker.batch), segment_(segment), tile_(tile) {}

  ROWPOOL_DEVICE void list(Entry* entries) const {
    if (segment_.table != Segment::kSeveralTables && list_plain_ids(entries)) return;
    ROWPOOL_NO_UNROLL
    for (int index = thread_index(); index < tile_.count; index += kSortThreads) {
      const uint32_t position = tile_.begin + index;
      const int32_t table = args_.checker.table_of(
          last_where(segment_.first_feature, segment_.last_feature,
                     [&](int feature) { return args_.first_id_of(feature) <= position; }));
      const uint32_t row = args_.checker.row_at(static_cast<int32_t>(position), table);
      entries[index] = {key_of(args_.checker.layout.table(table), row), position};
    }
  }

 private:
  [[nodiscard]] ROWPOOL_DEVICE uint32_t key_of(const Table& table, uint32_t row) const {
    return is_row(row) && !table.frozen ? table.first_key - tile_.keys.first + row
                                        : tile_.keys.count;
  }

  // With all of a thread's ids in flight. Returns false if any needs a remapping or a report.
  [[nodiscard]] ROWPOOL_DEVICE bool list_plain_ids(Entry* entries) const {
    const Table table = args_.checker.layout.table(segment_.table);
    bool is_plain = table.remapping.size == 0;
    const auto list_as = [&](const auto* all_ids) {
      const auto* ids = all_ids + tile_.begin + thread_index();
      int64_t own[kItems];
      ROWPOOL_UNROLL
      for (int i = 0; i < kItems; ++i) {
        own[i] = tile_.has_own(i) ? load_read_only(ids + (i * kSortThreads)) : 0;
      }
      ROWPOOL_UNROLL
      for (int i = 0; i < kItems; ++i) {
        const uint32_t index = thread_index() + (i * kSortThreads);
        const uint32_t row = batch_.rule.row_of(own[i], table.rows);
        is_plain &= row != kBadRow;
        // The segment's keys are the table's rows, or none if it is frozen.
        entries[index] = {smaller(row, tile_.keys.count), tile_.begin + index};
      }
    };
    if (!tile_.has_own(0)) return true;
    batch_.ids.is_64_bit ? list_as(static_cast<const int64_t*>(batch_.ids.data))
                         : list_as(static_cast<const int32_t*>(batch_.ids.data));
    return is_plain;
  }

  const PlanArgs& args_;
  const Batch& batch_;
  const Segment& segment_;
  const SortTile& tile_;
};

// The sort's first kernel.
template <int kThreads, int kItems>
ROWPOOL_KERNEL(kThreads, kResidentSortBlocks)
void sort_ids(const PlanArgs args) {
  ROWPOOL_SHARED(SortStarter<kItems> starter);
  ROWPOOL_SHARED(SegmentTile share);  // To leave the registers to the ids.
  release_next_kernel();
  const SegmentTile found = SegmentTile::of_this_block<kThreads>(args);
  if (found.tile.count > 0) {
    if (thread_index() == 0) share = found;
    KeyLister<kItems>(args, found.segment, found.tile).list(starter.entries());
    sync_block();
    starter.start(args, share.tile, share.ids.length() <= static_cast<uint32_t>(kSortTile));
  }
  const bool sound = args.checker.check_offsets<kThreads, true>();
  wait_for_previous_kernel();
  if (!sound) args.grouping.header->unsound = 1;
}

}  // namespace rowpool::gpu

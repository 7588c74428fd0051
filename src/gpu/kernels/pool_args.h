#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gpu/kernels/long_bags.h"
#include "gpu/kernels/output_rows.h"
#include "gpu/kernels/row_cache.h"
#include "gpu/kernels/slice.h"
#include "gpu/primitives/code_writer.h"
#include "gpu/primitives/divider.h"

// What the two kinds of block of a pooled forward share. Most sum whole bags, each within one warp;
// the last ones sum chunks of long bags.
namespace rowpool::gpu {

// The slices that need one size of lane group, and the blocks that serve them. A block takes
// adjacent bags of one slice, and a slice's blocks are adjacent, so that its hot rows stay cached.
struct WidthClass {
  int32_t end_block;
  int32_t first_block;
  Divider<uint32_t> blocks_per_slice;
  int32_t first_slice;
  int32_t lanes_log2;
  int32_t team_log2;
  int32_t bags_per_team;
  int32_t long_bag_lanes_log2;  // A long bag's slices are never narrowed.
};

constexpr int kMostWidthClasses = 8;  // 1 to 128 lanes.

// A slice of one block of a batch. Its samples count from the block's first bag.
struct BlockSlice : Slice {
  OutputRows output;
  int32_t first_bag;
};

// A slice whose table may be on the host. A cached row goes by the number `rows` + its slot.
template <class Base>
struct HostSlice : Base {
  Directory directory;
  int64_t to_cache;  // The bytes from where such a row would lie on the host to its slot.
};

template <class Family>
using DeviceSliceOf = std::conditional_t<Family::kHasBlocks, BlockSlice, Slice>;
template <class Family>
using SliceOf = std::conditional_t<Family::kHasHostTables, HostSlice<DeviceSliceOf<Family>>,
                                   DeviceSliceOf<Family>>;

struct PoolArgs {
  Batch batch;
  const Slice* slices;  // Null for one table with one feature.
  const std::byte* storage;
  OutputRows output;  // int8 only if each feature is one slice.
  PoolTuning tuning;
  int32_t first_long_bag_block;
  bool mean;
  WidthClass classes[kMostWidthClasses];
  DeviceLayout layout;
  FaultSink faults;
  rowpool_operator op;
  LongBagWorkspace long_bags;
  LongBagBlocks long_bag_blocks;
  int32_t resident_threads_log2;
  TileSlots slots;  // For a batch in blocks, in place of `classes`.
  // It needs nothing of the plan ahead of it, so only one more block waits for that.
  bool runs_beside_plan;
  RowCache cache;

  template <class Family>
  [[nodiscard]] ROWPOOL_DEVICE SliceOf<Family> locate(DeviceSliceOf<Family> slice) const {
    if constexpr (Family::kHasHostTables) {
      const Table table = layout.table(layout.feature(slice.feature).table);
      const auto address = [](const std::byte* at) { return reinterpret_cast<intptr_t>(at); };
      const int64_t host = address(cache.host.rows);
      if (table.on_host) slice.storage_offset += host - address(storage);
      const int64_t first_slot = address(cache.slots.rows) + table.cache.rows_offset;
      return {slice, cache.directory_of(table), first_slot - host - table.row_offset(table.rows)};
    } else {
      return slice;
    }
  }

  // With blocks, that at `place` must be sound.
  template <class Family>
  [[nodiscard]] ROWPOOL_DEVICE SliceOf<Family> slice_at(const BagPlace& place, const Table& table,
                                                        const Feature& feature,
                                                        int32_t first_column) const {
    if constexpr (Family::kHasBlocks) {
      return locate<Family>({Slice::of(table, {}, place.feature, first_column),
                             output.block(batch.blocks.output_offsets[place.block], table.dim),
                             static_cast<int32_t>(batch.blocks.first_bags[place.block])});
    } else {
      return locate<Family>(Slice::of(table, feature, place.feature, first_column));
    }
  }

  [[nodiscard]] ROWPOOL_DEVICE int32_t first_bag_of(const Slice& slice) const {
    return slice.feature * batch.batch_size;
  }

  [[nodiscard]] ROWPOOL_DEVICE static int32_t first_bag_of(const BlockSlice& slice) {
    return slice.first_bag;
  }

  // Whether one warp would still be busy with this bag when the device had done all the others.
  // `team_log2` counts the lanes that would share it, which narrowing a slice never changes.
  [[nodiscard]] ROWPOOL_DEVICE bool is_long(Range ids, int lanes_log2, int team_log2) const {
    constexpr uint32_t kAlwaysLong = 4096;  // Bounds the work when bad offsets make bags overlap.
    if (ids.length() <= kIdsPerTicket << (team_log2 - lanes_log2)) return false;
    return ids.length() > kAlwaysLong ||
           (int64_t{ids.length()} << resident_threads_log2 >> team_log2) > live_ids(batch);
  }

  // A bag's result. Max pooling has one feature.
  template <class Combiner>
  ROWPOOL_DEVICE void store_floats(const SliceOf<typename Combiner::Family>& slice, LaneGroup group,
                                   int32_t sample, uint32_t length, Combiner result) const {
    constexpr int kColumns = Combiner::Family::kColumns;
    const int count = slice.columns_left - (group.lane() * kColumns);
    const int32_t column = slice.first_output_column + (group.lane() * kColumns);
    if constexpr (Combiner::kHasWinners) {
      if (batch.winners != nullptr) {
        Words<kColumns> winners;
        ROWPOOL_UNROLL
        for (int i = 0; i < kColumns; ++i) winners.at[i] = result.ordinals[i] - 1;
        int32_t* at = batch.winners + (int64_t{sample} * layout.only_table.dim) + column;
        store_words<WriteOnce, kColumns, 4>(reinterpret_cast<std::byte*>(at), 4 * count, winners);
      }
    }
    output_of(slice).store(sample, column, count, finish(slice, sample, length, result));
  }

  // The same for any output, in the groups that pass `writes`. The whole warp calls it.
  template <class Combiner>
  ROWPOOL_DEVICE void store(const SliceOf<typename Combiner::Family>& slice, LaneGroup group,
                            int32_t sample, uint32_t length, const Combiner& result,
                            bool writes) const {
    if constexpr (Combiner::Family::kServes && !Combiner::Family::kHasBlocks) {
      if (output.is_int8) {
        const int32_t row = writes ? sample : 0;
        store_int8_output(group, output.int8_result(row, slice.feature, slice.first_output_column),
                          writes ? slice.columns_left : 0, finish(slice, row, length, result));
        return;
      }
    }
    if (writes) store_floats(slice, group, sample, length, result);
  }

  // By a whole group, after one of its RowReaders saw a bad id. Finding them again keeps reporting
  // out of the readers' loops.
  template <bool kMayRemap>
  ROWPOOL_DEVICE void report_bad_ids(const Slice& slice, LaneGroup group, Range ids) const {
    if (slice.first_column != 0) return;
    const Remapping remapping = kMayRemap ? slice.remapping : Remapping{};
    const auto resolve = [&](uint32_t position) {
      return batch.resolve(load_index(batch.ids, position), slice.rows, remapping);
    };
    uint32_t count = 0;
    uint32_t first_bad = 0;
    ROWPOOL_NO_UNROLL
    for (uint32_t position = ids.begin + group.lane(); position < ids.end;
         position += group.size()) {
      if (count == 0) first_bad = position;
      count += resolve(position).faults;
    }
    if (count == 0) return;
    const int32_t table = layout.feature(slice.feature).table;
    faults.report(resolve(first_bad).fault(op, table, layout.table(table), first_bad,
                                           load_index(batch.ids, first_bad)),
                  count);
  }

 private:
  [[nodiscard]] ROWPOOL_DEVICE const OutputRows& output_of(const Slice& /*slice*/) const {
    return output;
  }

  [[nodiscard]] ROWPOOL_DEVICE static const OutputRows& output_of(const BlockSlice& slice) {
    return slice.output;
  }

  template <class Combiner>
  [[nodiscard]] ROWPOOL_DEVICE auto finish(const SliceOf<typename Combiner::Family>& slice,
                                           int32_t sample, uint32_t length, Combiner result) const {
    // A sum that underflows to -0 may or may not have met an absent row's +0. Now it has.
    if constexpr (Combiner::kWeighted) result.values.merge({});
    if (!Combiner::kHasWinners && mean && length > 1) {
      const uint32_t divisor = batch.divisor(first_bag_of(slice) + sample, length);
      result.values.scale(1 / static_cast<typename Combiner::Scalar>(divisor));
    }
    return result.values;
  }
};

}  // namespace rowpool::gpu

#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "gpu/primitives/fault_sink.h"
#include "gpu/primitives/indices.h"
#include "gpu/primitives/lane_group.h"
#include "gpu/primitives/search.h"
#include "ops/tables.h"

// How the table kernels read a descriptor and a batch.
namespace rowpool::gpu {

// A descriptor's arrays, in device memory. They are null for one table with one feature, which
// travels with the launch.
struct DeviceLayout {
  const Table* tables;
  const Feature* features;
  int32_t num_features;
  Table only_table;

  [[nodiscard]] ROWPOOL_DEVICE Table table(int32_t index) const {
    if (tables == nullptr) return only_table;
    return tables[index];
  }

  [[nodiscard]] ROWPOOL_DEVICE Feature feature(int32_t index) const {
    if (features == nullptr) return {};
    return features[index];
  }
};

ROWPOOL_DEVICE int64_t load_offset(const Batch& batch, int32_t bag) {
  return bag < batch.num_offsets ? load_index(batch.offsets, bag) : batch.implied_offset(bag);
}

// Within the ids even if it is bad, and with any repair made.
ROWPOOL_DEVICE int32_t repaired_offset(const Batch& batch, int32_t bag) {
  if (batch.repairs && bag == batch.num_bags) return batch.num_ids;
  return static_cast<int32_t>(clamp<int64_t>(load_offset(batch, bag), 0, batch.num_ids));
}

struct BagBounds {
  int64_t begin;
  int64_t end;
};

ROWPOOL_DEVICE BagBounds load_bounds(const Batch& batch, int32_t bag) {
  if (bag + 1 >= batch.num_offsets) return {load_offset(batch, bag), batch.implied_offset(bag + 1)};
  const std::byte* at = address_of(batch.offsets.data, bag, batch.offsets.bytes_each());
  if (batch.offsets.is_64_bit) {
    return {load_index(at, true), load_index(at + sizeof(int64_t), true)};
  }
  return {load_index(at, false), load_index(at + sizeof(int32_t), false)};
}

struct CheckedBag {
  Range ids;  // Within the buffer. None if the bag is faulty, unless it was repaired.
  bool is_faulty;
};

template <bool kMayRepair>
ROWPOOL_DEVICE CheckedBag check_bag(const Batch& batch, int32_t bag) {
  const auto [begin, end] = load_bounds(batch, bag);
  const bool repairs = kMayRepair && batch.repairs;
  const bool ends_the_ids = repairs && bag + 1 == batch.num_bags;
  if (batch.is_sound(bag, begin, end) && !ends_the_ids) {
    return {{static_cast<uint32_t>(begin), static_cast<uint32_t>(end)}, false};
  }
  if (!repairs) return {{}, true};
  const auto first = smaller<int64_t>(larger<int64_t>(begin, 0), batch.num_ids);
  const int64_t last =
      ends_the_ids ? batch.num_ids : smaller<int64_t>(larger(end, first), batch.num_ids);
  return {{static_cast<uint32_t>(first), static_cast<uint32_t>(last)},
          first != begin || last != end};
}

// The ids in use. Within the buffer even if the offsets are bad.
ROWPOOL_DEVICE int32_t live_ids(const Batch& batch) {
  const int64_t last = load_offset(batch, known_late(batch.num_bags));
  if (batch.num_bags == 0 || last < 0) return 0;
  return static_cast<int32_t>(smaller<int64_t>(last, batch.num_ids));
}

// The last of the stored offsets 0, spacing, ... last * spacing that is at most `position`, as an
// index from 0 to `last`.
ROWPOOL_DEVICE int last_offset_by(const Batch& batch, int32_t position, int last, int spacing) {
  const auto search = [&](const auto* offsets) {
    return last_where_in_few_rounds(0, last, [&](int index) {
      return load_read_only(offsets + static_cast<uint32_t>(index * spacing)) <= position;
    });
  };
  return batch.offsets.is_64_bit ? search(static_cast<const int64_t*>(batch.offsets.data))
                                 : search(static_cast<const int32_t*>(batch.offsets.data));
}

// Finds the bags of the ids that a block walks. The whole block makes it, to narrow the search.
template <int kThreads>
class BagFinder {
 public:
  ROWPOOL_DEVICE BagFinder(const Batch& batch, int32_t first, int32_t count)
      : batch_(batch),
        live_begin_(batch.repairs ? repaired_offset(batch, 0) : 0),
        live_end_(batch.num_bags == 0
                      ? 0
                      : smaller(first + count, repaired_offset(batch, batch.num_bags))) {
    if (first >= live_end_) return;
    const int last = batch.num_bags - 1;
    first_bag_ = last_where_in_block(kThreads, 0, last, StartsBy{batch, first});
    last_bag_ = last_where_in_block(kThreads, first_bag_, last, StartsBy{batch, live_end_ - 1});
  }

  [[nodiscard]] ROWPOOL_DEVICE bool is_live(int32_t position) const {
    return position >= live_begin_ && position < live_end_;
  }

  // For a live position. Some bag of the batch, even if the offsets are bad.
  [[nodiscard]] ROWPOOL_DEVICE int32_t bag_of(int32_t position) const {
    return last_where(first_bag_, last_bag_, StartsBy{batch_, position});
  }

 private:
  struct StartsBy {
    const Batch& batch;
    int32_t position;
    ROWPOOL_DEVICE bool operator()(int bag) const { return load_offset(batch, bag) <= position; }
  };

  const Batch& batch_;
  int32_t live_begin_;
  int32_t live_end_;
  int32_t first_bag_ = 0;
  int32_t last_bag_ = 0;
};

// For kernels that walk the ids rather than the bags, and still must vouch for the offsets.
struct BatchChecker {
  Batch batch;
  DeviceLayout layout;
  FaultSink faults;
  rowpool_operator op;

  // The row that the id at `position` names, as Batch::resolve gives it.
  [[nodiscard]] ROWPOOL_DEVICE uint32_t row_at(int32_t position, int32_t table_index) const {
    const int64_t id = load_index(batch.ids, position);
    const Table table = layout.table(table_index);
    const ResolvedId found = batch.resolve(id, table.rows, table.remapping);
    if (found.faults > 0) report(found, table_index, position, id);
    return found.row;
  }

  ROWPOOL_DEVICE void report(const ResolvedId& found, int32_t table, int32_t position,
                             int64_t id) const {
    faults.report(found.fault(op, table, layout.table(table), position, id), found.faults);
  }

  [[nodiscard]] ROWPOOL_DEVICE bool check_block(int32_t block) const {
    const int32_t table = table_of(block / batch.blocks.parts);
    if (batch.is_sound_block(block, layout.table(table).dim)) return true;
    faults.report(batch.block_fault(op, table, block));
    return false;
  }

  // The grid shares the bags out. Returns whether this thread's follow one another, if only by
  // repairs.
  template <int kThreads, bool kMayHaveBlocks = false>
  [[nodiscard]] ROWPOOL_DEVICE bool check_offsets() const {
    const int64_t thread = (int64_t{block_index()} * kThreads) + thread_index();
    const int64_t threads = int64_t{block_count()} * kThreads;
    bool sound = true;
    for (int64_t next = thread; kMayHaveBlocks && next < batch.blocks.count; next += threads) {
      sound &= check_block(static_cast<int32_t>(next));
    }
    if (batch.num_bags == 0) {
      if (load_offset(batch, 0) == (batch.repairs ? batch.num_ids : 0)) return sound;
      if (thread == 0) faults.report(batch.fault_of_offset(op, table_of(0), 0));
      return sound && batch.repairs;
    }
    for (int64_t next = thread; next < batch.num_bags; next += threads) {
      const auto bag = static_cast<int32_t>(next);
      if (!check_bag<true>(batch, bag).is_faulty) continue;
      const int32_t feature = kMayHaveBlocks ? batch.place_of(bag).feature : bag / batch.batch_size;
      faults.report(batch.offset_fault(op, table_of(feature), bag));
      sound &= batch.repairs && repaired_offset(batch, bag) <= repaired_offset(batch, bag + 1);
    }
    return sound;
  }

  [[nodiscard]] ROWPOOL_DEVICE int32_t table_of(int32_t feature) const {
    return layout.feature(feature).table;
  }
};

}  // namespace rowpool::gpu

#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "gpu/primitives/fault_sink.h"
#include "ops/tables.h"

// The checks on ids and offsets that the table kernels share.
namespace rowpool::gpu {

// Stands for a pruned, bad or absent id. No table has this many rows.
constexpr uint32_t kNoRow = UINT32_MAX;

// A descriptor's arrays, in device memory.
struct DeviceLayout {
  const Table* tables;
  const Feature* features;
  int32_t num_features;
};

ROWPOOL_DEVICE int64_t load_index(const IndexArray& array, uint32_t position) {
  const void* at = address_of(array.data, position, array.bytes_each());
  return array.is_64_bit ? load_read_only(static_cast<const int64_t*>(at))
                         : load_read_only(static_cast<const int32_t*>(at));
}

ROWPOOL_DEVICE uint32_t row_of(int64_t id, uint32_t rows) {
  return static_cast<uint64_t>(id) < rows ? static_cast<uint32_t>(id) : kNoRow;
}

ROWPOOL_DEVICE bool is_bad(int64_t id, uint32_t rows) {
  return row_of(id, rows) == kNoRow && id != ROWPOOL_PRUNED_ID;
}

// For kernels that walk the ids rather than the bags, and still must vouch for the offsets.
struct BatchChecker {
  Batch batch;
  DeviceLayout layout;
  FaultSink faults;
  rowpool_operator op;

  // The ids in use. Within the buffer even if the offsets are bad.
  [[nodiscard]] ROWPOOL_DEVICE int32_t live_ids() const {
    const int64_t last = load_index(batch.offsets, batch.num_bags);
    return batch.num_bags == 0 || last < 0
               ? 0
               : static_cast<int32_t>(smaller<int64_t>(last, batch.num_ids));
  }

  // The row that the id at `position` names, or kNoRow.
  [[nodiscard]] ROWPOOL_DEVICE uint32_t row_at(int32_t position, int32_t table) const {
    const int64_t id = load_index(batch.ids, position);
    const uint32_t rows = layout.tables[table].rows;
    if (is_bad(id, rows)) faults.report({op, ROWPOOL_FAULT_ID, table, position, id, rows});
    return row_of(id, rows);
  }

  // The grid shares the bags out. Returns whether this thread's were sound.
  template <int kThreads>
  [[nodiscard]] ROWPOOL_DEVICE bool check_offsets() const {
    const int64_t thread = (int64_t{block_index()} * kThreads) + thread_index();
    if (batch.num_bags == 0) {
      const int64_t only = load_index(batch.offsets, 0);
      if (only != 0 && thread == 0) faults.report(batch.offset_fault(op, table_of(0), 0));
      return only == 0;
    }
    bool sound = true;
    for (int64_t next = thread; next < batch.num_bags; next += int64_t{block_count()} * kThreads) {
      const auto bag = static_cast<int32_t>(next);
      if (batch.is_sound(bag, load_index(batch.offsets, bag), load_index(batch.offsets, bag + 1))) {
        continue;
      }
      faults.report(batch.offset_fault(op, table_of(bag / batch.batch_size), bag));
      sound = false;
    }
    return sound;
  }

  [[nodiscard]] ROWPOOL_DEVICE int32_t table_of(int32_t feature) const {
    return layout.features[feature].table;
  }
};

}  // namespace rowpool::gpu

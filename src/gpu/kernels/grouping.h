#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arena.h"
#include "gpu/primitives/fault_sink.h"
#include "ops/tables.h"

// What a plan holds.
namespace rowpool::gpu {

// The key of an id that trains nothing.
constexpr uint32_t kNoKey = UINT32_MAX;

struct alignas(8) Entry {
  uint32_t key;
  uint32_t position;  // Of its id.
};

struct GroupingHeader {
  uint32_t unsound;  // The offsets were bad, or a piece's plan did not fit.
  uint32_t key_end;  // One more than the greatest key, or 0 if there is none.
  uint64_t stamp;    // Of the tables and the sizes that it was made for.
};

// An entry for each id. Each segment's lie where its ids do, sorted by key and then by position, so
// a buffer's length moves none of them. Those of a single table are sorted as a whole.
struct Grouping {
  GroupingHeader* header;
  Entry* entries;
  int32_t* bags;  // By position.
  int32_t num_ids;
  uint64_t stamp = 0;  // What the header must say.

  Grouping(Arena& arena, int32_t count)
      : header(arena.take<GroupingHeader>(1)),
        entries(arena.take<Entry>(count)),
        bags(arena.take<int32_t>(count)),
        num_ids(count) {}

  static Grouping in(const void* plan, const Batch& batch, uint64_t fingerprint) {
    Arena arena(plan);
    Grouping grouping(arena, batch.num_ids);
    grouping.stamp = fingerprint ^ ((static_cast<uint64_t>(batch.num_bags) << 32) + batch.num_ids) ^
                     (batch.has_blocks() ? uint64_t{1} << 63 : 0);
    return grouping;
  }

  // For readers, as are the rest.
  [[nodiscard]] ROWPOOL_DEVICE uint32_t key_at(int32_t entry) const {
    return entry >= 0 && entry < num_ids ? load_read_only(&entries[entry].key) : kNoKey;
  }

  [[nodiscard]] ROWPOOL_DEVICE bool fits() const { return header->stamp == stamp; }

  // If not, no entry may be trusted.
  [[nodiscard]] ROWPOOL_DEVICE bool is_usable() const { return header->unsound == 0 && fits(); }

  // One thread calls it.
  ROWPOOL_DEVICE void report_misfit(const FaultSink& faults, int32_t piece) const {
    if (fits()) return;
    faults.report({ROWPOOL_OPERATOR_TABLES_UPDATE, ROWPOOL_FAULT_PLAN, 0, piece, 0, 0});
  }
};

}  // namespace rowpool::gpu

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

// What a plan was made for.
struct Stamp {
  uint64_t fingerprint;
  int32_t num_ids;
  int32_t num_bags;  // Its bits are flipped if the batch has blocks.
};

struct GroupingHeader {
  uint32_t unsound;  // The offsets were bad, or a piece's plan did not fit.
  uint32_t key_end;  // One more than the greatest key, or 0 if there is none.
  Stamp stamp;
};

// An entry for each id. Each segment's lie where its ids do, sorted by key and then by position, so
// a buffer's length moves none of them. With one table and no repairs, all are sorted.
struct Grouping {
  GroupingHeader* header;
  Entry* entries;
  int32_t* bags;  // By position.
  int32_t num_ids;
  Stamp stamp{};  // What the header must say.

  Grouping(Arena& arena, int32_t count)
      : header(arena.take<GroupingHeader>(1)),
        entries(arena.take<Entry>(count)),
        bags(arena.take<int32_t>(count)),
        num_ids(count) {}

  static Grouping in(const void* plan, const Batch& batch, uint64_t fingerprint) {
    Arena arena(plan);
    Grouping grouping(arena, batch.num_ids);
    grouping.stamp = {fingerprint, batch.num_ids,
                      batch.has_blocks() ? ~batch.num_bags : batch.num_bags};
    return grouping;
  }

  // For readers, as are the rest.
  [[nodiscard]] ROWPOOL_DEVICE uint32_t key_at(int32_t entry) const {
    return entry >= 0 && entry < num_ids ? load_read_only(&entries[entry].key) : kNoKey;
  }

  [[nodiscard]] ROWPOOL_DEVICE bool fits() const {
    const Stamp found = header->stamp;
    return found.fingerprint == stamp.fingerprint && found.num_ids == stamp.num_ids &&
           found.num_bags == stamp.num_bags;
  }

  // If not, no entry may be trusted.
  [[nodiscard]] ROWPOOL_DEVICE bool is_usable() const { return header->unsound == 0 && fits(); }

  // One thread calls it.
  ROWPOOL_DEVICE void report_misfit(const FaultSink& faults, int32_t piece) const {
    if (fits()) return;
    faults.report({ROWPOOL_OPERATOR_TABLES_UPDATE, ROWPOOL_FAULT_PLAN, 0, piece, 0, 0});
  }
};

}  // namespace rowpool::gpu

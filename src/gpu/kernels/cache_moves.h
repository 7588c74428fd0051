#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/batch_checks.h"
#include "gpu/kernels/row_cache.h"
#include "gpu/tuning/cache.h"

// Moving rows between the host and the cache, and the kernels of a flush.
namespace rowpool::gpu {

struct CachedRow {
  Table table;
  uint32_t row;
};

struct CacheArgs {
  DeviceLayout layout;
  int32_t num_tables;
  RowCache cache;
  CacheSizes sizes;
  int32_t lanes_log2;  // Of the group that moves a row.

  // `entry` is below sizes.entries.
  [[nodiscard]] ROWPOOL_DEVICE CachedRow row_of(uint32_t entry) const {
    const Table table = layout.table(last_where(0, num_tables - 1, [&](int index) {
      return layout.tables[index].cache.first_entry <= entry;
    }));
    return {table, entry - table.cache.first_entry};
  }

  // The entry of the row in a slot, or at least sizes.entries if there is none.
  [[nodiscard]] ROWPOOL_DEVICE uint32_t entry_in(uint32_t slot) const {
    return cache.tags[slot] - 1;
  }

  // A lane group copies a row, and the moments that are cached. With `takes_gap`, so that the
  // accesses can be wide, it may copy some of the gap after the row too.
  ROWPOOL_DEVICE void copy(const Table& table, const RowStore& to, const RowStore& from,
                           bool takes_gap) const {
    const auto padded = smaller<int64_t>(round_up(table.row_bytes(), kPieceBytes), table.stride);
    copy_bytes(to.rows, from.rows, takes_gap ? static_cast<int>(padded) : table.row_bytes());
    ROWPOOL_UNROLL
    for (int moment = 0; moment < 2; ++moment) {
      if (cache.slots.moments[moment] == nullptr) continue;
      copy_bytes(to.moments[moment], from.moments[moment], table.dim * int{sizeof(float)});
    }
  }

  // Calls visit(index) with each index below `count`. A lane group takes each.
  template <class Visitor>
  ROWPOOL_DEVICE void share_among_groups(uint32_t count, const Visitor& visit) const {
    const LaneGroup group(lanes_log2);
    const int64_t per_block = group.count_in(kBlockThreads);
    ROWPOOL_NO_UNROLL
    for (int64_t index = (block_index() * per_block) + group.index(); index < count;
         index += block_count() * per_block) {
      visit(static_cast<uint32_t>(index));
    }
  }

  // The same by ticket, from a `taken` of 0, so that no warp falls behind. The host's link is
  // quickest when the accesses in flight lie close together.
  template <class Visitor>
  ROWPOOL_DEVICE void share_in_order(uint32_t count, uint32_t* taken, const Visitor& visit) const {
    const auto per_warp = static_cast<uint32_t>(warp_size() >> lanes_log2);
    ROWPOOL_NO_UNROLL
    for (;;) {
      const uint32_t first = shuffle(lane_in_warp() == 0 ? atomic_add(taken, per_warp) : 0, 0);
      if (first >= count) return;
      const uint32_t index = first + (lane_in_warp() >> lanes_log2);
      if (index < count) visit(index);
    }
  }

 private:
  ROWPOOL_DEVICE void copy_bytes(void* to, const void* from, int bytes) const {
    const LaneGroup group(lanes_log2);
    const auto copy_as = [&](auto word) {
      using Word = decltype(word);
      for (int i = group.lane(); i < bytes / int{sizeof(Word)}; i += group.size()) {
        static_cast<Word*>(to)[i] = static_cast<const Word*>(from)[i];
      }
    };
    const auto allows = [&](int unit) {
      return is_multiple(to, bytes, unit) && is_multiple(from, 0, unit);
    };
    if (kWidestLoad >= int{sizeof(Word128)} && allows(sizeof(Word128))) {
      copy_as(Word128{});
    } else {
      allows(sizeof(uint32_t)) ? copy_as(uint32_t{}) : copy_as(uint8_t{});
    }
  }
};

template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void write_back_slots(const CacheArgs args) {
  const RowCache& cache = args.cache;
  args.share_among_groups(args.sizes.slots, [&](uint32_t slot) {
    const uint32_t entry = args.entry_in(slot);
    if (cache.is_dirty[slot] == 0 || entry >= args.sizes.entries) return;
    const auto [table, row] = args.row_of(entry);
    const uint32_t in_pool = slot - table.cache.first_slot;
    if (in_pool >= table.cache.slots) return;
    args.copy(table, cache.host.row_of(table, row), cache.slot_of(table, in_pool),
              /*takes_gap=*/false);
  });
}

// A row takes its stamp with it, and so stays locked.
template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void empty_slots(const CacheArgs args) {
  const RowCache& cache = args.cache;
  const uint32_t slot = (static_cast<uint32_t>(block_index()) * kThreads) + thread_index();
  if (slot >= args.sizes.slots) return;
  if (const uint32_t entry = args.entry_in(slot); entry < args.sizes.entries) {
    cache.directory[entry] = cache.stamps[slot];
  }
  cache.tags[slot] = 0;
  cache.stamps[slot] = (cache.now() - kAncient) & kStampMask;
}

}  // namespace rowpool::gpu

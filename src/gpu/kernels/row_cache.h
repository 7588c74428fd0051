#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arena.h"
#include "gpu/vendor/vendor.h"
#include "ops/tables.h"

// The cache of the host tables. Its directory alone says where a row is, so a lookup or an update
// is right whether or not its batch was prefetched.
namespace rowpool::gpu {

struct CacheHeader {
  unsigned long long hits, misses, overflows, write_backs;  // As rowpool_cache_counts.
  uint32_t prefetches;
};

// A stamp is the number of the prefetch that last used a row. It wraps, and then a row only stays
// where it is for a little longer.
constexpr uint32_t kStampMask = INT32_MAX;
constexpr uint32_t kAncient = 1U << 30;  // The age of a stamp of 0, at first.

// A table's entries of the directory. Each is the row's stamp while it is on the host, and
// otherwise the complement of its slot in the pool.
struct Directory {
  const uint32_t* entries;
  uint32_t slots;  // 0 if the table is not cached.

  // At least `slots` if the row is on the host.
  [[nodiscard]] ROWPOOL_DEVICE uint32_t slot_of(uint32_t row) const {
    return slots == 0 ? UINT32_MAX : ~load_read_only(entries + row);
  }
};

struct RowCache {
  RowStore host{};
  CacheHeader* header = nullptr;
  uint32_t* directory = nullptr;
  // These three are by slot, through all the pools.
  uint32_t* stamps = nullptr;
  uint32_t* tags = nullptr;  // One more than its row's entry, or 0.
  uint8_t* is_dirty = nullptr;
  RowStore slots{};

  RowCache() = default;

  // The moments come last, so that a call which ignores them finds the rest in the same place.
  RowCache(Arena& arena, const CacheSizes& sizes, bool has_first_moment, bool has_second_moment)
      : header(arena.take<CacheHeader>(1)),
        directory(arena.take<uint32_t>(sizes.entries)),
        stamps(arena.take<uint32_t>(sizes.slots)),
        tags(arena.take<uint32_t>(sizes.slots)),
        is_dirty(arena.take<uint8_t>(sizes.slots)),
        slots{arena.take<std::byte>(sizes.row_bytes),
              {has_first_moment ? arena.take<float>(sizes.elements) : nullptr,
               has_second_moment ? arena.take<float>(sizes.elements) : nullptr}} {}

  static RowCache of(const HostTables& given, const CacheSizes& sizes) {
    const auto caches = [&](int moment) {
      return given.caches_moments && given.store.moments[moment] != nullptr;
    };
    Arena arena(given.cache);
    RowCache cache = sizes.slots == 0 ? RowCache() : RowCache(arena, sizes, caches(0), caches(1));
    cache.host = given.store;
    return cache;
  }

  [[nodiscard]] ROWPOOL_DEVICE Directory directory_of(const Table& table) const {
    return {table.cache.slots == 0 ? nullptr : directory + table.cache.first_entry,
            table.cache.slots};
  }

  [[nodiscard]] ROWPOOL_DEVICE RowStore slot_of(const Table& table, uint32_t slot) const {
    return slots.at(table.cache.rows_offset + (int64_t{slot} * table.stride),
                    table.cache.first_element + (int64_t{slot} * table.dim));
  }

  // Where a row of a host table is now. With kWrites, it will change there.
  template <bool kWrites>
  [[nodiscard]] ROWPOOL_DEVICE RowStore locate(const Table& table, uint32_t row) const {
    const RowStore home = host.row_of(table, row);
    const uint32_t slot = directory_of(table).slot_of(row);
    if (slot >= table.cache.slots) return home;
    if (kWrites) is_dirty[table.cache.first_slot + slot] = 1;
    RowStore cached = slot_of(table, slot);
    ROWPOOL_UNROLL
    for (int moment = 0; moment < 2; ++moment) {
      if (cached.moments[moment] == nullptr) cached.moments[moment] = home.moments[moment];
    }
    return cached;
  }

  // The stamp of the next prefetch, or of the one that is running.
  [[nodiscard]] ROWPOOL_DEVICE uint32_t now() const {
    return (header->prefetches + kAncient) & kStampMask;
  }
};

}  // namespace rowpool::gpu

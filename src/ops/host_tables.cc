#include "ops/host_tables.h"

#include <algorithm>
#include <map>
#include <utility>

namespace rowpool {
namespace {

struct Pool {
  int64_t wanted_slots = 0;
  int64_t rows = 0;
  CachePart part{};
};

void add_pool(Pool& pool, const Table& table, TableLayout& layout) {
  CacheSizes& sizes = layout.cache;
  // An odd count of sets spreads ids that step by a power of two.
  const int64_t slots = (ceil_div<int64_t>(pool.wanted_slots, kCacheWays) | 1) * kCacheWays;
  const int64_t all_slots = check_size(sizes.slots + slots, "the sum of the cached_rows");
  check_count(layout.total_rows + all_slots, 0, ROWPOOL_MAX_ROWS,
              "the sum of the rows and the cached_rows");
  pool.part = {0, static_cast<uint32_t>(slots), sizes.slots, 0, sizes.row_bytes, sizes.elements};
  sizes.slots = static_cast<uint32_t>(all_slots);
  // A multiple of kCacheWays rows keeps the next pool aligned.
  sizes.row_bytes += slots * table.stride;
  sizes.elements += slots * table.dim;
  sizes.widest_dim = std::max(sizes.widest_dim, table.dim);
}

}  // namespace

void share_out_cache(const std::vector<uint32_t>& cached_rows, TableLayout& layout) {
  std::map<std::pair<int32_t, uint32_t>, Pool> pools;
  const auto pool_of = [&](const Table& table) -> Pool& {
    return pools[{table.dim, table.stride}];
  };
  for (size_t index = 0; index < cached_rows.size(); ++index) {
    if (cached_rows[index] > 0) pool_of(layout.tables[index]).wanted_slots += cached_rows[index];
  }
  CacheSizes& sizes = layout.cache;
  for (size_t index = 0; index < cached_rows.size(); ++index) {
    Table& table = layout.tables[index];
    if (cached_rows[index] > 0) {
      Pool& pool = pool_of(table);
      if (pool.part.slots == 0) add_pool(pool, table, layout);
      sizes.widest_row_bytes = std::max(sizes.widest_row_bytes, table.row_bytes());
      table.cache = pool.part;
      table.cache.first_set = static_cast<uint32_t>(pool.rows % (pool.part.slots / kCacheWays));
      pool.rows += table.rows;
    }
    table.cache.first_entry = sizes.entries;
    if (cached_rows[index] > 0) sizes.entries += table.rows;
  }
}

CheckedHostTables check_host_tables(const TableLayout& layout, const TableKernels& kernels,
                                    const rowpool_host_tables* pointer, HostMoments moments) {
  if (!layout.has_host_tables) return {};
  require(pointer != nullptr, "host is NULL, but a table is in host memory");
  const rowpool_host_tables given = read_struct(pointer, "host");
  HostTables host{
      {static_cast<std::byte*>(given.storage), {}}, given.cache, given.caches_moments != 0};
  const auto check_moment = [&](int index, const char* name, float* data, size_t bytes) {
    if (moments == HostMoments::kIgnored || data == nullptr) return Region{};
    host.store.moments[index] = data;
    return check_buffer(name, data, bytes, layout.host_elements * sizeof(float), sizeof(float));
  };
  const Region storage = check_buffer("host.storage", given.storage, given.storage_bytes,
                                      layout.host_storage_bytes, layout.storage_alignment);
  const Region first =
      check_moment(0, "host.first_moment", given.first_moment, given.first_moment_bytes);
  const Region second =
      check_moment(1, "host.second_moment", given.second_moment, given.second_moment_bytes);
  const Region cache = check_buffer("host.cache", given.cache, given.cache_bytes,
                                    kernels.cache_bytes(host.cached_moments()), kScratchAlignment);
  check_disjoint({storage, first, second, cache}, {});
  return {host, storage, first, second, cache};
}

}  // namespace rowpool

#pragma once

#include <cstdint>
#include <vector>

#include "ops/arguments.h"
#include "ops/backend.h"

// Tables in host memory: how they share the cache, and the checks of what a call brings for them.
namespace rowpool {

// Gives each table its CachePart, from the rows that it adds to the cache.
void share_out_cache(const std::vector<uint32_t>& cached_rows, TableLayout& layout);

struct CheckedHostTables {
  HostTables host;
  Region storage, first_moment, second_moment, cache;
};

enum class HostMoments : uint8_t { kIgnored, kUsed };

CheckedHostTables check_host_tables(const TableLayout& layout, const TableKernels& kernels,
                                    const rowpool_host_tables* pointer, HostMoments moments);

}  // namespace rowpool

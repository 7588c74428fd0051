#include "ops/host_tables.h"

#include "api/boundary.h"
#include "ops/arguments.h"
#include "ops/table_checks.h"

using namespace rowpool;

namespace {

int check_num_moments(int32_t count) {
  require(count >= 0 && count <= 2, "num_moments is ", count, "; it must be from 0 to 2");
  return count;
}

}  // namespace

rowpool_status rowpool_tables_query_cache(const rowpool_tables* tables, int32_t num_moments,
                                          size_t* bytes) {
  return guarded(__func__, [&] {
    deref(bytes, "bytes") =
        deref(tables, "tables").kernels->cache_bytes(check_num_moments(num_moments));
  });
}

rowpool_status rowpool_tables_query_prefetch_workspace(const rowpool_tables* tables,
                                                       int32_t num_moments, int64_t num_ids,
                                                       size_t* bytes) {
  return guarded(__func__, [&] {
    deref(bytes, "bytes") = deref(tables, "tables")
                                .kernels->prefetch_workspace_bytes(check_num_moments(num_moments),
                                                                   check_size(num_ids, "num_ids"));
  });
}

rowpool_status rowpool_tables_prefetch(const rowpool_tables* tables,
                                       const rowpool_prefetch_args* args, void* stream) {
  return guarded(__func__, [&] {
    const auto& [context, layout, kernels] = deref(tables, "tables");
    kernels->prefetch(check_prefetch(layout, *kernels, read_struct(args, "args")), stream);
  });
}

rowpool_status rowpool_tables_flush(const rowpool_tables* tables, const rowpool_host_tables* host,
                                    rowpool_flush_mode mode, void* stream) {
  return guarded(__func__, [&] {
    const auto& [context, layout, kernels] = deref(tables, "tables");
    require(mode >= ROWPOOL_FLUSH_WRITE_BACK && mode <= ROWPOOL_FLUSH_DISCARD, "mode is ", mode,
            "; it must be write back, evict or discard");
    kernels->flush(check_host_tables(layout, *kernels, host, HostMoments::kUsed).host, mode,
                   stream);
  });
}

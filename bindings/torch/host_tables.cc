// Tables in host memory, and the operators of their cache.
#include "host_tables.h"

#include <torch/csrc/stable/library.h>

#include "packed_rows.h"
#include "tables_lookup.h"

namespace rowpool::binding {

rowpool_host_tables HostTensors::describe(const Tables& tables,
                                          const Tensor& device_storage) const {
  auto host = sized<rowpool_host_tables>();
  if (!tables.has_host_tables) return host;
  require(storage.has_value(),
          "host_storage is None, but a table is in host memory: such tables run only eagerly");
  const Device device = device_storage.device();
  set_buffer(storage, "host_storage", device, device_storage.scalar_type(), host.storage,
             host.storage_bytes);
  set_buffer(cache, "cache", device, ScalarType::Byte, host.cache, host.cache_bytes);
  set_buffer(first_moment, "host_first_moment", device, ScalarType::Float, host.first_moment,
             host.first_moment_bytes);
  set_buffer(second_moment, "host_second_moment", device, ScalarType::Float, host.second_moment,
             host.second_moment_bytes);
  host.caches_moments = caches_moments ? 1 : 0;
  return host;
}

namespace {

using Optional = const std::optional<Tensor>&;

int64_t tables_cache_bytes(StringHandle layout, const Tensor& storage, int64_t num_moments) {
  size_t bytes = 0;
  check(rowpool_tables_query_cache(tables_in(storage, Text(layout).view()).descriptor.get(),
                                   static_cast<int32_t>(num_moments), &bytes));
  return static_cast<int64_t>(bytes);
}

void tables_prefetch(StringHandle layout, const Tensor& storage, const Tensor& ids,
                     const Tensor& offsets, Optional blocks, Optional remapping,
                     int64_t locked_batches, Optional host_storage, Optional cache,
                     Optional first_moment, Optional second_moment, bool caches_moments) {
  const Tables& tables = tables_in(storage, Text(layout).view());
  Lookup lookup(tables, storage.device(), ids, offsets, std::nullopt);
  blocks ? lookup.use_blocks(*blocks) : lookup.use_one_batch_size();
  const rowpool_host_tables host =
      HostTensors{host_storage, cache, first_moment, second_moment, caches_moments}.describe(
          tables, storage);
  const int32_t num_moments = caches_moments ? (first_moment ? 1 : 0) + (second_moment ? 1 : 0) : 0;
  auto args = sized<rowpool_prefetch_args>();
  check(rowpool_tables_query_prefetch_workspace(tables.descriptor.get(), num_moments,
                                                lookup.batch.num_ids, &args.workspace_bytes));
  const Scratch workspace("the prefetch's workspace", args.workspace_bytes, lookup.device);
  args.batch = &lookup.batch;
  args.host = &host;
  args.workspace = workspace.data();
  args.locked_batches = locked_batches;
  set_remapping(args, remapping, lookup.device);
  check(rowpool_tables_prefetch(tables.descriptor.get(), &args, current_stream(lookup.device)));
}

void tables_flush(StringHandle layout, const Tensor& storage, int64_t mode, Optional host_storage,
                  Optional cache, Optional first_moment, Optional second_moment,
                  bool caches_moments) {
  const Tables& tables = tables_in(storage, Text(layout).view());
  const rowpool_host_tables host =
      HostTensors{host_storage, cache, first_moment, second_moment, caches_moments}.describe(
          tables, storage);
  check(rowpool_tables_flush(tables.descriptor.get(), &host, static_cast<rowpool_flush_mode>(mode),
                             current_stream(storage.device())));
}

template <class Library>
void implement(Library& library) {
  library.impl("_tables_cache_bytes", TORCH_BOX(&tables_cache_bytes));
  library.impl("_tables_prefetch", TORCH_BOX(&tables_prefetch));
  library.impl("_tables_flush", TORCH_BOX(&tables_flush));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rowpool, library) {
  library.def("_tables_cache_bytes(str layout, Tensor storage, int num_moments) -> int");
  library.def(concat("_tables_prefetch(str layout, Tensor storage, Tensor ids, Tensor offsets, "
                     "Tensor? blocks, Tensor? remapping, int locked_batches, ",
                     kHostStateSchema, ") -> ()")
                  .c_str());
  library.def(
      concat("_tables_flush(str layout, Tensor storage, int mode, ", kHostStateSchema, ") -> ()")
          .c_str());
}

ROWPOOL_IMPLEMENT_ON_DEVICES(implement)

}  // namespace rowpool::binding

// The operators of the host tables' cache.
#include <torch/csrc/stable/library.h>

#include "packed_rows.h"
#include "tables_lookup.h"

namespace rowpool::binding {
namespace {

int64_t tables_cache_bytes(StringHandle layout, const Tensor& storage, int64_t num_moments) {
  size_t bytes = 0;
  check(rowpool_tables_query_cache(tables_in(storage, Text(layout).view()).descriptor.get(),
                                   as_int32(num_moments, "num_moments"), &bytes));
  return static_cast<int64_t>(bytes);
}

void tables_prefetch(StringHandle layout, const Tensor& storage, const Tensor& ids,
                     const Tensor& offsets, const OptionalTensor& blocks,
                     const OptionalTensor& remapping, int64_t locked_batches,
                     const OptionalTensor& host_storage, const OptionalTensor& cache,
                     const OptionalTensor& first_moment, const OptionalTensor& second_moment,
                     bool caches_moments) {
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

void tables_flush(StringHandle layout, const Tensor& storage, int64_t mode,
                  const OptionalTensor& host_storage, const OptionalTensor& cache,
                  const OptionalTensor& first_moment, const OptionalTensor& second_moment,
                  bool caches_moments) {
  const Tables& tables = tables_in(storage, Text(layout).view());
  const rowpool_host_tables host =
      HostTensors{host_storage, cache, first_moment, second_moment, caches_moments}.describe(
          tables, storage);
  check(rowpool_tables_flush(tables.descriptor.get(), &host, as_int32(mode, "mode"),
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

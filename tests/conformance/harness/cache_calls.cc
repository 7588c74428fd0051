#include "conformance/harness/cache_calls.h"

#include <cstring>
#include <utility>

namespace conformance {
namespace {

size_t workspace_bytes_for(const Lookup& lookup) {
  size_t bytes = 0;
  require_ok(rowpool_tables_query_prefetch_workspace(
      lookup.tables.handle.get(), lookup.tables.cached_moments, lookup.batch.num_ids, &bytes));
  return bytes;
}

}  // namespace

Prefetch::Prefetch(const Lookup& lookup, int64_t locked_batches)
    : tables(lookup.tables),
      stream(lookup.stream),
      workspace(make_garbage(tables.device, workspace_bytes_for(lookup))),
      args{sizeof(args),
           &lookup.batch,
           tables.host_or_null(),
           tables.remapping.data<int32_t>(),
           tables.remapping.size(),
           workspace.data(),
           workspace.size(),
           locked_batches} {}

rowpool_status Prefetch::run() const {
  return noted(rowpool_tables_prefetch(tables.handle.get(), &args, stream));
}

void prefetch(const Lookup& lookup, int64_t locked_batches) {
  const Prefetch call(lookup, locked_batches);
  require_ok(call.run());
  lookup.tables.device.wait();
}

void flush(const Tables& tables, rowpool_flush_mode mode) {
  require_ok(
      rowpool_tables_flush(tables.handle.get(), tables.host_or_null(), mode, tables.stream.get()));
  tables.device.wait();
}

rowpool_cache_counts read_counts(const Tables& tables) {
  rowpool_cache_counts counts{};
  if (tables.cache.size() > 0) {
    std::memcpy(&counts, tables.cache.read(0, sizeof(counts)).data(), sizeof(counts));
  }
  return counts;
}

Parameters read_current(const Tables& tables) {
  if (tables.cache.size() == 0) return tables.read();
  std::vector<std::pair<const Buffer*, Bytes>> saved;
  for (const Buffer* buffer : {&tables.host_storage, &tables.host_first_moment,
                               &tables.host_second_moment, &tables.cache}) {
    saved.emplace_back(buffer, buffer->read());
  }
  flush(tables, ROWPOOL_FLUSH_WRITE_BACK);
  Parameters parameters = tables.read();
  for (const auto& [buffer, bytes] : saved) buffer->write(bytes);
  return parameters;
}

}  // namespace conformance

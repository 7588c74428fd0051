// Reads a host table through the installed C++ header. The same calls serve a GPU and its cache.
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <rowpool/rowpool.hpp>
#include <vector>

#include "expect.h"

namespace {

rowpool::Tables make_tables(const rowpool::Context& context) {
  rowpool::Table on_device;
  on_device.rows = 2;
  on_device.dim = 2;
  on_device.dtype = ROWPOOL_FLOAT32;
  rowpool::Table on_host = on_device;
  on_host.location = ROWPOOL_LOCATION_HOST;
  on_host.cached_rows = 1;
  return {context, {on_device, on_host}, ROWPOOL_POOLING_SUM};
}

void prefetch(const rowpool::Tables& tables, const rowpool::Batch& batch,
              const rowpool::HostTables& host) {
  std::vector<std::byte> workspace(tables.query_prefetch_workspace(0, batch.num_ids));
  rowpool::PrefetchArgs args;
  args.batch = &batch;
  args.host = &host;
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.size();
  tables.prefetch(args);
}

void expect_a_lookup(const rowpool::Tables& tables) {
  const std::vector<float> device_rows = {1, 2, 3, 4};
  std::vector<float> host_rows = {10, 20, 30, 40};
  std::vector<std::byte> cache(tables.query_cache(/*num_moments=*/0));
  rowpool::HostTables host;
  host.storage = host_rows.data();
  host.storage_bytes = host_rows.size() * sizeof(float);
  host.cache = cache.data();
  host.cache_bytes = cache.size();

  const int32_t ids[] = {1, 0, 1};
  const int32_t offsets[] = {0, 1, 3};
  rowpool::Batch batch;
  batch.batch_size = 1;
  batch.ids = ids;
  batch.num_ids = 3;
  batch.offsets = offsets;
  batch.id_dtype = batch.offset_dtype = ROWPOOL_INT32;
  prefetch(tables, batch, host);

  std::vector<float> output(4);
  std::vector<std::byte> workspace(tables.query_sizes(batch).forward_workspace);
  rowpool::ForwardArgs args;
  args.batch = &batch;
  args.storage = device_rows.data();
  args.storage_bytes = device_rows.size() * sizeof(float);
  args.output = output.data();
  args.output_dtype = ROWPOOL_FLOAT32;
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.size();
  expect_error(ROWPOOL_INVALID_ARGUMENT, "host is NULL", [&] { tables.forward(args); });
  args.host = &host;
  tables.forward(args);
  expect(output == std::vector<float>{3, 4, 40, 60}, "the sums are wrong");

  tables.flush(host, ROWPOOL_FLUSH_EVICT);
  host_rows[0] = 50;
  tables.forward(args);
  expect(output == std::vector<float>{3, 4, 80, 60}, "the sums miss a write to the host");
}

}  // namespace

int main() try {
  const rowpool::Context context(ROWPOOL_BACKEND_CPU);
  expect_a_lookup(make_tables(context));
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "host_tables: %s\n", error.what());
  return EXIT_FAILURE;
}

#include "gpu/kernels/prefetch.h"
#include "gpu/tables.h"

namespace rowpool::gpu {

void GpuTables::check_reachable(const HostTables& host) const {
  const size_t moment_bytes = layout_.host_elements * sizeof(float);
  check_pinned("host.storage", host.store.rows, layout_.host_storage_bytes);
  check_pinned("host.first_moment", host.store.moments[0], moment_bytes);
  check_pinned("host.second_moment", host.store.moments[1], moment_bytes);
}

CacheArgs GpuTables::cache_args(const HostTables& host) const {
  check_reachable(host);
  const CacheSizes& sizes = layout_.cache;
  return {device_layout(), static_cast<int32_t>(layout_.tables.size()), RowCache::of(host, sizes),
          sizes, row_lanes_log2(sizes.widest_row_bytes, kPieceBytes, traits_.warp_size)};
}

size_t GpuTables::cache_bytes(int num_moments) const {
  if (layout_.cache.slots == 0) return 0;
  return bytes_of<RowCache>(layout_.cache, num_moments > 0, num_moments > 1);
}

size_t GpuTables::prefetch_workspace_bytes(int num_moments, int32_t num_ids) const {
  if (layout_.cache.slots == 0) return 0;
  return bytes_of<PrefetchWorkspace>(layout_, num_moments > 0, num_moments > 1, num_ids);
}

void GpuTables::prefetch(const PrefetchProblem& problem, void* raw_stream) const {
  const CacheSizes& sizes = layout_.cache;
  if (sizes.slots == 0) return;
  const DeviceScope scope(device_);
  auto* const stream = static_cast<Stream>(raw_stream);
  const int32_t num_ids = problem.batch.num_ids;
  const CacheArgs shared = cache_args(problem.host);
  const auto& moments = shared.cache.slots.moments;
  Arena arena(problem.workspace);
  const PrefetchArgs args{
      shared, problem.batch,
      PrefetchWorkspace(arena, layout_, moments[0] != nullptr, moments[1] != nullptr, num_ids),
      problem.locked_batches, bucket_shift_for(sizes.entries)};
  const auto run = [&](void (*kernel)(PrefetchArgs), const char* name, int64_t blocks) {
    launch(kernel, {name, blocks, kBlockThreads}, stream, args);
  };
  const auto miss_blocks =
      ceil_div<int64_t>(smaller<int64_t>(num_ids, sizes.entries), kBlockThreads);
  const int64_t moves = 2 * smaller<int64_t>(num_ids, sizes.slots);
  fill_with_zeros(args.workspace.counters, sizeof(PrefetchCounters), stream);
  run(lock_rows<kBlockThreads>, "lock_rows", ceil_div(num_ids, kBlockThreads));
  run(claim_slots<kBlockThreads>, "claim_slots", miss_blocks);
  run(order_moves<kBlockThreads>, "order_moves", larger<int64_t>(miss_blocks, 1));
  run(move_rows<true>, "move_rows", blocks_to_move(moves, args.lanes_log2, kBlocksOnTheLink));
  if (layout_.only_serves()) return;
  run(move_rows<false>, "move_rows, into freed slots",
      blocks_to_move(moves, args.lanes_log2, int64_t{4} * traits_.multiprocessors));
}

void GpuTables::flush(const HostTables& host, rowpool_flush_mode mode, void* raw_stream) const {
  const uint32_t slots = layout_.cache.slots;
  if (slots == 0) return;
  const DeviceScope scope(device_);
  auto* const stream = static_cast<Stream>(raw_stream);
  const CacheArgs args = cache_args(host);
  if (mode != ROWPOOL_FLUSH_DISCARD && !layout_.only_serves()) {
    const int64_t resident = traits_.resident_threads() / kBlockThreads;
    launch(write_back_slots<kBlockThreads>,
           {"write_back_slots", blocks_to_move(slots, args.lanes_log2, resident), kBlockThreads},
           stream, args);
  }
  fill_with_zeros(args.cache.is_dirty, slots, stream);
  if (mode == ROWPOOL_FLUSH_WRITE_BACK) return;
  launch(empty_slots<kBlockThreads>,
         {"empty_slots", ceil_div<int64_t>(slots, kBlockThreads), kBlockThreads}, stream, args);
}

}  // namespace rowpool::gpu

// The launches that only a single embedding needs.
#include "gpu/kernels/count_padding.h"
#include "gpu/kernels/renorm.h"
#include "gpu/tables.h"

namespace rowpool::gpu {

void GpuTables::count_padding(const Batch& batch, uint32_t* counts, void* raw_stream) const {
  const DeviceScope scope(device_);
  auto* const stream = static_cast<Stream>(raw_stream);
  fill_with_zeros(counts, batch.num_bags * sizeof(*counts), stream);
  launch(count_padding_ids<kBlockThreads>,
         {"count_padding_ids", ceil_div(batch.num_ids, kBlockThreads), kBlockThreads}, stream,
         CountPaddingArgs{batch, counts});
}

void GpuTables::renorm(const RenormProblem& problem, void* stream) const {
  const DeviceScope scope(device_);
  const int32_t num_ids = problem.batch.num_ids;
  const int lanes_log2 = quad_lanes_log2(layout_.widest_dim, traits_.warp_size);
  const RenormArgs args{Grouping::in(problem.plan, problem.batch, fingerprint_), layout_.tables[0],
                        problem.storage, problem.limit, lanes_log2};
  visit_scalar(args.table.type, [&](auto zero) {
    launch(renorm_rows<decltype(zero)>,
           {"renorm_rows", ceil_div(num_ids, kBlockThreads >> args.lanes_log2), kBlockThreads},
           static_cast<Stream>(stream), args);
  });
}

}  // namespace rowpool::gpu

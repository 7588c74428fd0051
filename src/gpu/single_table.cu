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
  visit_trait<&VendorTraits::has_double>([&](auto has_double) {
    using Setting = std::conditional_t<decltype(has_double)::value, double, float>;
    const RenormArgs<Setting> args{
        Grouping::in(problem.plan, problem.batch, fingerprint_),
        layout_.tables[0],
        problem.storage,
        {static_cast<Setting>(problem.limit.max_norm), static_cast<Setting>(problem.limit.p)},
        lanes_log2};
    launch(args.table.type == FloatType::kFloat64 ? renorm_rows<Setting, Setting>
                                                  : renorm_rows<float, Setting>,
           {"renorm_rows", ceil_div(num_ids, kBlockThreads >> lanes_log2), kBlockThreads},
           static_cast<Stream>(stream), args);
  });
}

}  // namespace rowpool::gpu

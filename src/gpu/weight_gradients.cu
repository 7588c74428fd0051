#include "gpu/kernels/weight_gradients.h"

#include "gpu/tables.h"

namespace rowpool::gpu {

void GpuTables::weight_gradients(const WeightGradientProblem& problem, void* stream) const {
  const DeviceScope scope(device_);
  check_reachable(problem.host);
  const int32_t num_ids = problem.batch.num_ids;
  const int widest = quad_lanes_log2(layout_.widest_dim, traits_.warp_size);
  const int usual = quad_lanes_log2(mean_dim(), traits_.warp_size);
  const WeightGradientArgs args{problem,
                                device_layout(),
                                layout_.pooling == Pooling::kMean,
                                layout_.has_mixed_dims ? 0 : widest,
                                widest,
                                choose_ids_per_dot_block(num_ids, usual, traits_),
                                RowCache::of(problem.host, layout_.cache)};
  visit_scalar(layout_.tables[0].type, [&](auto zero) {
    launch(dot_rows_with_gradients<decltype(zero)>,
           {"dot_rows_with_gradients", ceil_div(num_ids, args.ids_per_block), kBlockThreads},
           static_cast<Stream>(stream), args);
  });
}

}  // namespace rowpool::gpu

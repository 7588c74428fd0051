#include "gpu/kernels/weight_gradients.h"

#include "gpu/tables.h"

namespace rowpool::gpu {

void GpuTables::weight_gradients(const WeightGradientProblem& problem, void* stream) const {
  const DeviceScope scope(device_);
  const Table& table = layout_.tables[0];
  const int32_t num_ids = problem.batch.num_ids;
  const int lanes_log2 = quad_lanes_log2(table.dim, traits_.warp_size);
  const int ids_per_block = choose_ids_per_dot_block(num_ids, lanes_log2, traits_);
  visit_scalar(table.type, [&](auto zero) {
    launch(dot_rows_with_gradients<decltype(zero)>,
           {"dot_rows_with_gradients", ceil_div(num_ids, ids_per_block), kBlockThreads},
           static_cast<Stream>(stream),
           WeightGradientArgs{problem, table, lanes_log2, ids_per_block});
  });
}

}  // namespace rowpool::gpu

// The launches that only a single embedding needs.
#include "gpu/kernels/count_padding.h"
#include "gpu/kernels/gradient_writer.h"
#include "gpu/kernels/renorm.h"
#include "gpu/kernels/weight_gradients.h"
#include "gpu/tables.h"
#include "gpu/update_launch.h"

namespace rowpool::gpu {

int GpuTables::quad_lanes_log2() const {
  return lanes_log2_for(ceil_div(layout_.widest_dim, kQuad), traits_.warp_size);
}

void GpuTables::write_gradient(const UpdateArgs& shared, const GradientOutput& output,
                               Stream stream) const {
  const Table& table = layout_.tables[0];
  const bool sparse = output.sparse_rows != nullptr;
  const int64_t rows = sparse ? shared.num_ids : layout_.layers * table.rows;
  const bool has_work = shared.num_ids > 0 && layout_.layers > 0;
  const bool is_wide =
      (reinterpret_cast<uintptr_t>(shared.storage) | table.row_bytes()) % kPieceBytes == 0;
  const uint32_t rows_per_zeroing_block = has_work && is_wide && !sparse && layout_.layers == 1
                                              ? choose_rows_per_zeroing_block(table.row_bytes())
                                              : 0;
  if (rows_per_zeroing_block == 0)
    fill_with_zeros(shared.storage, rows * table.row_bytes(), stream);
  if (!has_work) return;

  const Matrix<const std::byte>& gradient = shared.only_piece.gradient;
  const int64_t sweeps = layout_.layers * ceil_div(table.dim, kQuad << quad_lanes_log2());
  const GradientArgs args{
      shared,
      output,
      static_cast<uint32_t>(layout_.layers),
      layout_.layers == 1 ? 0 : shared.num_ids * gradient.stride * element_bytes(gradient.type),
      choose_sections(shared.split_rows.num_tiles, sweeps, traits_),
      rows_per_zeroing_block};
  log_line(kVendorName, sparse ? " sparse" : " dense", " gradient: ", args.sections.count,
           " sections of ", args.sections.sweeps_each, " sweeps");
  if (sparse) {
    launch(list_sparse_rows<kBlockThreads>,
           {"list_sparse_rows", ceil_div(shared.num_ids, kBlockThreads), kBlockThreads}, stream,
           args);
  }
  visit_format(gradient.type, [&](auto format) {
    using Format = decltype(format);
    launch_update<GradientWriter<typename Format::Scalar>, Format>(
        args, traits_, stream, args.sections.count,
        rows_per_zeroing_block == 0 ? 0 : ceil_div<int64_t>(rows, rows_per_zeroing_block));
  });
}

void GpuTables::count_padding(const Batch& batch, uint32_t* counts, void* raw_stream) const {
  const DeviceScope scope(device_);
  auto* const stream = static_cast<Stream>(raw_stream);
  fill_with_zeros(counts, batch.num_bags * sizeof(*counts), stream);
  launch(count_padding_ids<kBlockThreads>,
         {"count_padding_ids", ceil_div(batch.num_ids, kBlockThreads), kBlockThreads}, stream,
         CountPaddingArgs{batch, counts});
}

void GpuTables::weight_gradients(const WeightGradientProblem& problem, void* stream) const {
  const DeviceScope scope(device_);
  const Table& table = layout_.tables[0];
  const int32_t num_ids = problem.batch.num_ids;
  const int ids_per_block = choose_ids_per_dot_block(num_ids, quad_lanes_log2(), traits_);
  visit_scalar(table.type, [&](auto zero) {
    launch(dot_rows_with_gradients<decltype(zero)>,
           {"dot_rows_with_gradients", ceil_div(num_ids, ids_per_block), kBlockThreads},
           static_cast<Stream>(stream),
           WeightGradientArgs{problem, table, quad_lanes_log2(), ids_per_block});
  });
}

void GpuTables::renorm(const RenormProblem& problem, void* stream) const {
  const DeviceScope scope(device_);
  const int32_t num_ids = problem.batch.num_ids;
  const RenormArgs args{Plan::in(problem.plan, num_ids).grouping,
                        num_ids,
                        layout_.tables[0],
                        problem.storage,
                        problem.limit,
                        quad_lanes_log2()};
  visit_scalar(args.table.type, [&](auto zero) {
    launch(renorm_rows<decltype(zero)>,
           {"renorm_rows", ceil_div(num_ids, kBlockThreads >> args.lanes_log2), kBlockThreads},
           static_cast<Stream>(stream), args);
  });
}

}  // namespace rowpool::gpu

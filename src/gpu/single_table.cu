// The launches that only a single embedding needs.
#include "gpu/kernels/count_padding.h"
#include "gpu/kernels/gradient_writer.h"
#include "gpu/kernels/renorm.h"
#include "gpu/tables.h"
#include "gpu/update_launch.h"

namespace rowpool::gpu {

void GpuTables::write_gradient(const UpdateArgs& shared, const GradientOutput& output,
                               Stream stream) const {
  const Table& table = layout_.tables[0];
  const int lanes_log2 = quad_lanes_log2(table.dim, traits_.warp_size);
  const bool sparse = output.sparse_rows != nullptr;
  const int64_t rows = sparse ? shared.num_ids : layout_.layers * table.rows;
  const bool has_work = shared.num_ids > 0 && layout_.layers > 0;
  const bool is_wide =
      (reinterpret_cast<uintptr_t>(shared.storage) | table.row_bytes()) % kPieceBytes == 0;
  const bool by_rows = has_work && is_wide && !sparse && layout_.layers == 1;
  const Zeroing zeroing = by_rows ? choose_zeroing(table.rows, table.row_bytes()) : Zeroing{};
  if (zeroing.ranges == 0) fill_with_zeros(shared.storage, rows * table.row_bytes(), stream);
  if (!has_work) return;

  const Matrix<const std::byte>& gradient = shared.only_piece.gradient;
  const int64_t sweeps = layout_.layers * ceil_div(table.dim, kQuad << lanes_log2);
  const GradientArgs args{
      shared,
      output,
      static_cast<uint32_t>(layout_.layers),
      layout_.layers == 1 ? 0 : shared.num_ids * gradient.stride * element_bytes(gradient.type),
      choose_sections(shared.split_rows.num_tiles, sweeps, traits_),
      zeroing};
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
        args, traits_, stream, args.sections.count, zeroing.ranges);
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

void GpuTables::renorm(const RenormProblem& problem, void* stream) const {
  const DeviceScope scope(device_);
  const int32_t num_ids = problem.batch.num_ids;
  const int lanes_log2 = quad_lanes_log2(layout_.widest_dim, traits_.warp_size);
  const RenormArgs args{Plan::in(problem.plan, problem.batch, fingerprint_).grouping,
                        num_ids,
                        layout_.tables[0],
                        problem.storage,
                        problem.limit,
                        lanes_log2};
  visit_scalar(args.table.type, [&](auto zero) {
    launch(renorm_rows<decltype(zero)>,
           {"renorm_rows", ceil_div(num_ids, kBlockThreads >> args.lanes_log2), kBlockThreads},
           static_cast<Stream>(stream), args);
  });
}

}  // namespace rowpool::gpu

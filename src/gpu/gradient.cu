#include "gpu/tables.h"
#include "gpu/update_launch.h"

namespace rowpool::gpu {

void GpuTables::write_gradient(const UpdateArgs& shared, const GradientOutput& output,
                               bool is_plain, Stream stream) const {
  const Table& table = layout_.tables[0];
  const int32_t num_ids = shared.grouping.num_ids;
  const bool sparse = output.sparse_rows != nullptr;
  const int64_t layer_bytes = sparse ? int64_t{num_ids} * table.row_bytes() : layout_.storage_bytes;
  const bool is_one_matrix = layout_.tables.size() == 1 && layout_.layers == 1 &&
                             layer_bytes == int64_t{table.rows} * table.row_bytes();
  const bool is_wide =
      (reinterpret_cast<uintptr_t>(shared.storage) | table.row_bytes()) % kPieceBytes == 0;
  // Repairs may leave ids unused at the start, and then the entries are not sorted as a whole.
  const bool by_rows = num_ids > 0 && is_one_matrix && is_wide && !sparse && !layout_.repairs;
  const Zeroing zeroing =
      by_rows ? choose_zeroing(table.rows, table.row_bytes(), traits_) : Zeroing{};
  if (zeroing.ranges == 0) fill_with_zeros(shared.storage, layout_.layers * layer_bytes, stream);
  if (layout_.layers == 0 || (num_ids == 0 && shared.faults.counter == nullptr)) return;

  const Matrix<const std::byte>& gradient = shared.first_piece.gradient;
  visit_scalar(gradient.type, [&](auto zero) {
    using Writer = GradientWriter<decltype(zero)>;
    const int64_t sweeps =
        layout_.layers * sweeps_for(layout_.widest_dim, Writer::kQuads, traits_.warp_size);
    const GradientArgs args{
        shared,
        output,
        static_cast<uint32_t>(layout_.layers),
        layout_.layers == 1 ? 0 : num_ids * gradient.stride * element_bytes(gradient.type),
        layer_bytes,
        choose_sections(shared.split_rows.num_tiles, sweeps, traits_),
        zeroing};
    log_line(kVendorName, sparse ? " sparse" : " dense", " gradient: ", args.sections.count,
             " sections of ", args.sections.sweeps_each, " sweeps");
    if (sparse) {
      launch(list_sparse_rows<kBlockThreads>,
             {"list_sparse_rows", ceil_div(num_ids, kBlockThreads), kBlockThreads}, stream, args);
    }
    constexpr int32_t kAsNarrowRows = 0;  // The sections already share out a wide row.
    if constexpr (sizeof(zero) == sizeof(float)) {
      if (is_plain) {
        return launch_update<Writer, GradientWriter<float, true>>(args, kAsNarrowRows, traits_,
                                                                  stream, zeroing.ranges);
      }
    }
    launch_update<Writer>(args, kAsNarrowRows, traits_, stream, zeroing.ranges);
  });
}

}  // namespace rowpool::gpu

#include <algorithm>
#include <optional>

#include "gpu/fault_record.h"
#include "gpu/joined_pieces.h"
#include "gpu/tables.h"
#include "gpu/update_launch.h"

namespace rowpool::gpu {
namespace {

struct UpdateWorkspace {
  SplitRowWorkspace split_rows;
  std::optional<JoinArgs> joined;

  UpdateWorkspace(Arena& arena, const TableLayout& layout, int64_t num_pieces, int32_t num_ids)
      : split_rows(arena, num_ids, layout) {
    if (num_pieces > 1) joined = take_join_workspace(arena, num_pieces, num_ids, layout.total_rows);
  }
};

}  // namespace

size_t GpuTables::update_workspace_bytes(int64_t num_pieces, int64_t num_ids) const {
  return bytes_of<UpdateWorkspace>(layout_, num_pieces, static_cast<int32_t>(num_ids));
}

bool GpuTables::is_plain(const UpdateProblem& problem) const {
  const auto is_plain_piece = [](const UpdatePiece& piece) {
    const auto& [data, stride, type] = piece.gradient;
    return !piece.batch.has_blocks() && stride % kQuad == 0 && starts_a_quad(data, type) &&
           starts_a_quad(piece.batch.winners, FloatType::kFloat32);
  };
  const auto alignment = static_cast<uintptr_t>(kQuad) * layout_.storage_alignment;
  const auto is_aligned = [&](const RowStore& store) {
    return reinterpret_cast<uintptr_t>(store.rows) % alignment == 0 &&
           starts_a_quad(store.moments[0], FloatType::kFloat32) &&
           starts_a_quad(store.moments[1], FloatType::kFloat32);
  };
  const OptimizerOptions& optimizer = problem.optimizer;
  return has_whole_quads_ && problem.max_gradient == 0 && is_aligned(problem.host.store) &&
         is_aligned({problem.storage, {optimizer.first_moment, optimizer.second_moment}}) &&
         std::all_of(problem.pieces.begin(), problem.pieces.end(), is_plain_piece);
}

void GpuTables::update(const UpdateProblem& problem, void* raw_stream) const {
  const DeviceScope scope(device_);
  auto* const stream = static_cast<Stream>(raw_stream);
  check_reachable(problem.host);
  const auto num_pieces = static_cast<int32_t>(problem.pieces.size());
  const UpdatePiece& first = problem.pieces.front();
  Arena arena(problem.workspace);
  const auto [split_rows, joined] = UpdateWorkspace(arena, layout_, num_pieces, problem.num_ids);
  if (joined) join_pieces(*joined, problem, fingerprint_, traits_, stream);

  const UpdateArgs args{
      device_layout(),
      problem.storage,
      joined ? joined->grouping : Grouping::in(first.plan, first.batch, fingerprint_),
      GradientPiece::of(first, 0),
      joined ? joined->pieces : nullptr,
      num_pieces,
      split_rows,
      GpuFaultRecord::sink_of(problem.faults),
      layout_.pooling,
      problem.max_gradient};
  if (problem.gradient_output) {
    write_gradient(args, *problem.gradient_output, is_plain(problem), stream);
    return;
  }
  visit_optimizer(problem.optimizer.kind, [&](auto tag) {
    using Optimizer = typename decltype(tag)::Type;
    log_line(kVendorName, " update: ", Optimizer::kName, ", ", name_of(first.gradient.type),
             " gradient, ", num_pieces, " pieces");
    using Updater = RowUpdater<Optimizer>;
    const OptimizerArgs all{args, problem.optimizer, RowCache::of(problem.host, layout_.cache)};
    if (!is_plain(problem) ||
        sweeps_for(layout_.widest_dim, Updater::kQuads, traits_.warp_size) > 1) {
      launch_update<Updater>(all, layout_.widest_dim, traits_, stream);
    } else if (layout_.widest_dim > kStripeColumns) {
      launch_update<Updater, RowUpdater<Optimizer, true>>(all, layout_.widest_dim, traits_, stream);
    } else {
      launch_update<Updater, RowUpdater<Optimizer, true, 1>>(all, layout_.widest_dim, traits_,
                                                             stream);
    }
  });
}

}  // namespace rowpool::gpu

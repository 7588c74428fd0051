#include <optional>

#include "gpu/fault_record.h"
#include "gpu/kernels/plan.h"
#include "gpu/kernels/row_update.h"
#include "gpu/sorter.h"
#include "gpu/tables.h"
#include "gpu/update_launch.h"

namespace rowpool::gpu {
namespace {

GradientPiece gradient_piece(const UpdatePiece& piece, const Plan& plan, uint32_t first_position) {
  return {piece.batch, plan.origins, piece.gradient, first_position};
}

// Several pieces become one grouping, by sorting all their entries together.
struct JoinedPieces {
  GradientPiece* pieces;
  Grouping grouping;
  Sorter sorter;

  JoinedPieces(Arena& arena, int64_t num_pieces, int32_t num_ids, uint32_t total_rows,
               const DeviceTraits& traits)
      : pieces(arena.take<GradientPiece>(num_pieces)),
        grouping(arena, num_ids),
        sorter(arena, num_ids, total_rows, traits) {}

  void join(const UpdateProblem& problem, uint64_t fingerprint, Stream stream) const {
    fill_with_zeros(grouping.header, sizeof(GroupingHeader), stream);
    uint32_t first_position = 0;
    int32_t index = 0;
    for (const UpdatePiece& piece : problem.pieces) {
      const int32_t num_ids = piece.batch.num_ids;
      const Plan plan = Plan::in(piece.plan, piece.batch, fingerprint);
      launch(append_piece<kBlockThreads>,
             {"append_piece", larger(ceil_div(num_ids, kBlockThreads), 1), kBlockThreads}, stream,
             AppendPieceArgs{gradient_piece(piece, plan, first_position), plan.grouping,
                             pieces + index, sorter.input(), grouping.header,
                             GpuFaultRecord::sink_of(problem.faults), index});
      first_position += num_ids;
      ++index;
    }
    sorter.sort_into(grouping.sorted, stream);
  }
};

struct UpdateWorkspace {
  SplitRowWorkspace split_rows;
  std::optional<JoinedPieces> joined;

  UpdateWorkspace(Arena& arena, const TableLayout& layout, const DeviceTraits& traits,
                  int64_t num_pieces, int32_t num_ids)
      : split_rows(arena, num_ids, layout) {
    if (num_pieces > 1) joined.emplace(arena, num_pieces, num_ids, layout.total_rows, traits);
  }
};

}  // namespace

PlanBytes GpuTables::plan_bytes(int32_t num_ids) const {
  const DeviceScope scope(device_);
  return {bytes_of<Plan>(num_ids), bytes_of<Sorter>(num_ids, layout_.total_rows, traits_)};
}

size_t GpuTables::update_workspace_bytes(int64_t num_pieces, int64_t num_ids) const {
  const DeviceScope scope(device_);
  return bytes_of<UpdateWorkspace>(layout_, traits_, num_pieces, static_cast<int32_t>(num_ids));
}

void GpuTables::cut_segments(const SideChannel& /*channel*/) {}

void GpuTables::forward(const ForwardProblem& problem, void* stream) const {
  const DeviceScope scope(device_);
  look_up(problem, static_cast<Stream>(stream));
}

void GpuTables::plan(const PlanProblem& problem, void* raw_stream) const {
  const DeviceScope scope(device_);
  auto* const stream = static_cast<Stream>(raw_stream);
  const Batch& batch = problem.batch;
  const Plan plan = Plan::in(problem.plan, batch, fingerprint_);
  Arena workspace(problem.workspace);
  const Sorter sorter(workspace, batch.num_ids, layout_.total_rows, traits_);

  fill_with_zeros(plan.grouping.header, sizeof(GroupingHeader), stream);
  const int ids_per_block = choose_ids_per_list_block(batch.num_ids, traits_);
  const BatchChecker checker{batch, device_layout(), GpuFaultRecord::sink_of(problem.faults),
                             problem.op};
  launch(
      list_entries<kBlockThreads>,
      {"list_entries", blocks_to_walk(batch.num_ids, ids_per_block, batch.num_bags), kBlockThreads},
      stream,
      ListEntriesArgs{checker, plan, sorter.input(), layout_.total_rows, ids_per_block,
                      layout_.pooling != Pooling::kNone});
  sorter.sort_into(plan.grouping.sorted, stream);
}

void GpuTables::update(const UpdateProblem& problem, void* raw_stream) const {
  const DeviceScope scope(device_);
  auto* const stream = static_cast<Stream>(raw_stream);
  const auto num_pieces = static_cast<int32_t>(problem.pieces.size());
  const UpdatePiece& first = problem.pieces.front();
  Arena arena(problem.workspace);
  const UpdateWorkspace workspace(arena, layout_, traits_, num_pieces, problem.num_ids);
  const auto& joined = workspace.joined;
  if (joined) joined->join(problem, fingerprint_, stream);
  const Plan plan = Plan::in(first.plan, first.batch, fingerprint_);

  const UpdateArgs args{device_layout(),
                        problem.storage,
                        joined ? joined->grouping : plan.grouping,
                        gradient_piece(first, plan, 0),
                        joined ? joined->pieces : nullptr,
                        num_pieces,
                        problem.num_ids,
                        layout_.total_rows,
                        workspace.split_rows,
                        GpuFaultRecord::sink_of(problem.faults),
                        layout_.pooling == Pooling::kMean};
  if (problem.gradient_output) {
    write_gradient(args, *problem.gradient_output, stream);
    return;
  }
  visit_optimizer(problem.optimizer.kind, [&](auto tag) {
    using Optimizer = typename decltype(tag)::Type;
    log_line(kVendorName, " update: ", Optimizer::kName, ", ", name_of(first.gradient.type),
             " gradient, ", num_pieces, " pieces");
    visit_format_below_64_bits(first.gradient.type, [&](auto format) {
      launch_update<RowUpdater<Optimizer>, decltype(format)>({args, problem.optimizer}, traits_,
                                                             stream);
    });
  });
}

}  // namespace rowpool::gpu

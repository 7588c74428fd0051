#include "cpu/update.h"

#include "cpu/gradient.h"
#include "cpu/plan.h"
#include "cpu/repairs.h"
#include "cpu/train.h"

namespace rowpool::cpu {
namespace {

constexpr int64_t kLeastTermsPerTask = 1 << 13;

// A piece, whose means divide by the lengths that its plan saw.
struct RepairedPiece {
  RepairedPiece(const TableLayout& layout, const UpdatePiece& given) : piece(given) {
    if (!plan_of(piece).header->was_repaired || layout.pooling != Pooling::kMean) return;
    repaired = repair_offsets(layout, piece.batch, ROWPOOL_OPERATOR_TABLES_UPDATE, nullptr);
    piece.batch.offsets = repaired.array();
  }

  UpdatePiece piece;
  RepairedOffsets repaired{};  // Only their differences are read.
};

Terms merge_terms(const TableLayout& layout, const Threads& threads, const UpdateProblem& problem,
                  const UpdateWorkspace& workspace) {
  int64_t merged = 0;
  for (const UpdatePiece& given : problem.pieces) {
    const RepairedPiece next(layout, given);
    const int64_t count = plan_of(given).header->num_lookups;
    threads.share(count, kLeastTermsPerTask, [&](Range share) {
      list_terms(layout, next.piece, share, workspace.merged + merged + share.begin);
    });
    merged += count;
  }
  workspace.merger.sort(threads, workspace.merged, {0, merged}, {0, layout.total_rows});
  return {workspace.merged, merged};
}

void use_terms(const Threads& threads, const Backward& backward) {
  const UpdateProblem& problem = backward.problem;
  if (problem.gradient_output) {
    write_table_gradient(threads, backward, *problem.gradient_output);
    return;
  }
  train_rows(threads, backward);
  int64_t& step = *problem.optimizer.step;
  step = static_cast<int64_t>(static_cast<uint64_t>(step) + 1);
}

}  // namespace

void update_tables(const TableLayout& layout, const Threads& threads,
                   const UpdateProblem& problem) {
  const auto num_pieces = static_cast<int64_t>(problem.pieces.size());
  Arena arena(problem.workspace);
  const UpdateWorkspace workspace(arena, layout, num_pieces, problem.num_ids);
  if (num_pieces > 1) {
    use_terms(threads,
              {layout, problem, merge_terms(layout, threads, problem, workspace), workspace.sums});
    return;
  }
  const RepairedPiece only(layout, problem.pieces[0]);
  use_terms(threads, {layout, problem, Terms(layout, only.piece), workspace.sums});
}

}  // namespace rowpool::cpu

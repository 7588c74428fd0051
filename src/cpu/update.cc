#include "cpu/update.h"

#include "cpu/bags.h"
#include "cpu/gradient.h"
#include "cpu/plan.h"
#include "cpu/repairs.h"
#include "cpu/train.h"

namespace rowpool::cpu {
namespace {

constexpr int64_t kLeastTermsPerTask = 1 << 13;

Term term_of(const TableLayout& layout, const UpdatePiece& piece, const Lookup& lookup) {
  if (layout.pooling == Pooling::kNone) {
    return {lookup.key, 1.0F, piece.gradient.at(lookup.position, 0)};
  }
  const Batch& batch = piece.batch;
  const float weight = piece.gradient.type == FloatType::kFloat64
                           ? 0
                           : weight_of<float>(layout.pooling, batch, lookup);
  return {lookup.key, weight,
          results_of(layout, batch, batch.place_of(lookup.bag), piece.gradient).data};
}

// Writes the terms of each piece in turn.
void list_terms(const TableLayout& layout, const Threads& threads, const UpdateProblem& problem,
                Term* terms) {
  for (UpdatePiece piece : problem.pieces) {
    const Plan plan = plan_of(piece);
    RepairedOffsets repaired{};  // Only their differences are read.
    if (plan.header->was_repaired && layout.pooling == Pooling::kMean) {
      repaired = repair_offsets(layout, piece.batch, ROWPOOL_OPERATOR_TABLES_UPDATE, nullptr);
      piece.batch.offsets = repaired.array();
    }
    const int64_t count = plan.header->num_lookups;
    threads.share(count, kLeastTermsPerTask, [&](Range share) {
      const UpdatePiece local = piece;  // The writes cannot alias it.
      for (int64_t index = share.begin; index < share.end; ++index) {
        terms[index] = term_of(layout, local, plan.lookups[index]);
      }
    });
    terms += count;
  }
}

}  // namespace

void update_tables(const TableLayout& layout, const Threads& threads,
                   const UpdateProblem& problem) {
  const auto num_pieces = static_cast<int64_t>(problem.pieces.size());
  Arena arena(problem.workspace);
  const UpdateWorkspace workspace(arena, layout, num_pieces, problem.num_ids);
  int64_t num_terms = 0;
  for (const UpdatePiece& piece : problem.pieces) num_terms += plan_of(piece).header->num_lookups;

  if (num_pieces == 1) {
    list_terms(layout, threads, problem, workspace.terms);
  } else {
    list_terms(layout, threads, problem,
               workspace.merger.input_for(num_terms, layout.total_rows, workspace.terms));
    workspace.merger.sort(threads, num_terms, layout.total_rows, workspace.terms);
  }
  const Backward backward{layout, problem, workspace.terms, num_terms, workspace.sums};
  if (problem.gradient_output) {
    write_table_gradient(threads, backward, *problem.gradient_output);
    return;
  }
  train_rows(threads, backward);
  int64_t& step = *problem.optimizer.step;
  step = static_cast<int64_t>(static_cast<uint64_t>(step) + 1);
}

}  // namespace rowpool::cpu

#include "cpu/forward.h"

#include <array>
#include <numeric>

#include "core/log.h"
#include "cpu/bags.h"
#include "cpu/partial_sums.h"
#include "cpu/repairs.h"
#include "cpu/results.h"
#include "cpu/span_lookup.h"
#include "cpu/window.h"

namespace rowpool::cpu {
namespace {

// Returns false after a fault. Only a bad offset leaves the span unfinished.
bool look_up_span(const TableLayout& layout, const ForwardProblem& problem, const BagSpan& span,
                  const Results& results) {
  const Table& table = table_of(layout, span.place);
  RowWindow window(table, problem.batch, problem.host.storage_of(table, problem.storage), span.ids);
  const auto pool = layout.pooling == Pooling::kMax ? find_maxima : sum_bags;
  const auto look_up = layout.pooling == Pooling::kNone ? copy_rows : pool;
  return look_up({layout, problem, table, span, results, window}) && !window.saw_bad_id();
}

Cuts cuts_for(Pooling pooling) {
  if (pooling == Pooling::kNone) return Cuts::kAnywhere;
  return pooling == Pooling::kMax ? Cuts::kBetweenBags : Cuts::kInLongBags;
}

// Returns false at a fault.
bool try_look_up(const TableLayout& layout, const Threads& threads, ForwardProblem problem,
                 const Attempt& attempt) {
  const bool pooled = layout.pooling != Pooling::kNone;
  problem.batch = attempt.batch;
  if (!pooled && attempt.skipped > 0) {
    zero_rows(layout, threads, problem, {0, attempt.skipped});
    problem.output.data = output_row(problem, attempt.skipped);
  }
  const BagSplit split(layout, problem.batch, cuts_for(layout.pooling));
  const PartialSums partial_sums(layout, problem.batch, split);
  log_line("cpu forward: ", split.ids_in_use(), " ids, ", split.tasks(), " tasks");
  if (pooled) touch_pages(layout, threads, problem);
  const bool sound = split.run(threads, [&](const BagSpan& span) {
    const Results results =
        span.part == BagPart::kNone
            ? Results(layout, problem, span)
            : Results(partial_sums.of(span.task, span.part), layout.tables[0].type);
    return look_up_span(layout, problem, span, results) || attempt.is_repaired;
  });
  if (sound) partial_sums.finish(layout, problem, split);
  if (sound && !pooled) {
    zero_rows(layout, threads, problem, {split.ids_in_use(), problem.batch.num_ids});
  }
  return sound;
}

}  // namespace

size_t look_up_workspace_bytes(const TableLayout& layout, const Batch& batch, bool int8_output) {
  if (!int8_output) return 0;
  return BagSplit::most_tasks(layout, batch, cuts_for(layout.pooling)) *
         Results::int8_workspace_per_task(layout);
}

void look_up(const TableLayout& layout, const Threads& threads, const ForwardProblem& problem) {
  run_checked(layout, problem.batch, problem.op, problem.faults, [&](const Attempt& attempt) {
    return try_look_up(layout, threads, problem, attempt);
  });
}

void look_up_every_row(const TableLayout& layout, const Threads& threads, const std::byte* storage,
                       const Matrix<std::byte>& output) {
  threads.share(layout.total_rows, least_rows_per_task(layout.widest_dim), [&](Range share) {
    std::array<int64_t, 256> ids;
    for (int64_t first = share.begin; first < share.end; first += ids.size()) {
      const auto count = static_cast<int32_t>(smaller<int64_t>(share.end - first, ids.size()));
      std::iota(ids.begin(), ids.begin() + count, first);
      const ForwardProblem problem{Batch::of_one_bag({ids.data(), /*is_64_bit=*/true}, count),
                                   storage,
                                   {output.at(first, 0), output.stride, output.type},
                                   nullptr,
                                   nullptr,
                                   ROWPOOL_OPERATOR_QUANTIZE};
      const BagSpan span{0, {}, 0, 1, {0, count}};
      look_up_span(layout, problem, span, Results(layout, problem, span));
    }
  });
}

}  // namespace rowpool::cpu

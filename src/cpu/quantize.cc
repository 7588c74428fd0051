#include "cpu/quantize.h"

#include <atomic>

#include "core/log.h"
#include "cpu/encoders.h"
#include "cpu/faults.h"
#include "cpu/plan.h"

namespace rowpool::cpu {
namespace {

// Calls visit(Moves) on all the rows that are to be stored.
template <class Visitor>
void for_some_rows(const Table& table, const Threads& threads, const QuantizeProblem& problem,
                   const Visitor& visit) {
  constexpr int kCachedColumns = 2048;
  const int most = clamp(kCachedColumns / table.dim, 1, Moves::kMost);
  const Lookup* lookups = problem.plan == nullptr ? nullptr : plan_of(problem).lookups;
  const int64_t count =
      lookups == nullptr ? int64_t{table.rows} : plan_of(problem).header->num_lookups;
  threads.share(count, least_rows_per_task(table.dim), [&](Range share) {
    Moves moves;
    for (int64_t index = share.begin; index < share.end; ++index) {
      if (lookups == nullptr) {
        moves.add(index, static_cast<uint32_t>(index));
      } else if (index + 1 == count || lookups[index + 1].key != lookups[index].key) {
        moves.add(lookups[index].position, lookups[index].key);
      }
      if (moves.count < most && index + 1 < share.end) continue;
      visit(moves);
      moves.count = 0;
    }
  });
}

bool are_all_modest(const Table& table, const Threads& threads, const QuantizeProblem& problem) {
  std::atomic<bool> all{true};
  const int64_t count = problem.plan == nullptr ? int64_t{table.rows} : problem.batch.num_ids;
  threads.share(count, least_rows_per_task(table.dim), [&](Range share) {
    if (all && !are_modest(table, problem, share)) all = false;
  });
  return all;
}

void check_rows(const Table& table, const Threads& threads, const QuantizeProblem& problem) {
  FirstFault first;
  for_some_rows(table, threads, problem, [&](const Moves& moves) {
    for (int at = 0; at < moves.count; ++at) {
      const int64_t position = moves.positions[at];
      const rowpool_fault_kind kind = check_row(table, problem, position);
      if (kind != 0) first.add({ROWPOOL_OPERATOR_QUANTIZE, kind, 0, position, 0, table.rows});
    }
  });
  first.throw_if_any(ROWPOOL_BAD_VALUE);
}

}  // namespace

void quantize_rows(const Table& table, const Threads& threads, const QuantizeProblem& problem) {
  log_line("cpu quantize: ", table.type_name(), " rows of ", table.dim);
  if (!are_all_modest(table, threads, problem)) check_rows(table, threads, problem);
  for_some_rows(table, threads, problem,
                [&](const Moves& moves) { store_rows(table, problem, moves); });
}

}  // namespace rowpool::cpu

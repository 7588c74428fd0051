#include "cpu/plan.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "cpu/bags.h"

namespace rowpool::cpu {
namespace {

constexpr int64_t kLeastIdsPerTask = 1 << 14;

// Writes each id's lookup at its position. Ids that are left out get a key past all rows.
bool list_lookups(const TableLayout& layout, const Batch batch, const BagSpan span,
                  Lookup* lookups) {
  const Table table = layout.tables[layout.features[span.feature].table];
  for (int32_t bag = span.first_bag; bag < span.end_bag; ++bag) {
    const Range whole{batch.offset(bag), batch.offset(bag + 1)};
    if (!batch.is_sound(bag, whole.begin, whole.end)) return false;
    const Range part = span.clip(whole);
    for (int64_t position = part.begin; position < part.end; ++position) {
      const uint32_t row = batch.resolve(batch.ids[position], table.rows, table.remapping).row;
      if (row == kBadRow) return false;
      const uint32_t key = row == kNoRow ? layout.total_rows : table.first_key + row;
      lookups[position] = {key, static_cast<int32_t>(position), bag};
    }
  }
  return true;
}

}  // namespace

void make_plan(const TableLayout& layout, uint64_t fingerprint, const Threads& threads,
               const PlanProblem& problem) {
  const Batch& batch = problem.batch;
  Arena plan_arena(problem.plan);
  Arena workspace_arena(problem.workspace);
  const Plan plan(plan_arena, batch.num_ids);
  const PlanWorkspace workspace(workspace_arena, batch.num_ids);
  *plan.header = {fingerprint, batch.batch_size, batch.num_ids, PlanHeader::kFailed};

  const BagSplit split(batch, kLeastIdsPerTask, Cuts::kAnywhere);
  const int32_t count = split.ids_in_use();
  log_line("cpu plan: ", count, " ids, ", split.tasks(), " tasks");
  workspace.sort(threads, count, layout.total_rows, plan.lookups, [&](Lookup* unsorted) {
    const auto list = [&](BagSpan span) { return list_lookups(layout, batch, span, unsorted); };
    if (!split.run(threads, list)) throw_first_fault(layout, batch, problem.op);
  });
  const Lookup* first_left_out =
      std::partition_point(plan.lookups, plan.lookups + count,
                           [&](const Lookup& lookup) { return lookup.key < layout.total_rows; });
  plan.header->num_lookups = static_cast<int32_t>(first_left_out - plan.lookups);
}

void check_plans(uint64_t fingerprint, const UpdateProblem& problem) {
  for (size_t index = 0; index < problem.pieces.size(); ++index) {
    const Batch& batch = problem.pieces[index].batch;
    const PlanHeader& header = *plan_of(problem.pieces[index]).header;
    require(header.fingerprint == fingerprint, "pieces[", index,
            "].plan is not a plan for these tables");
    require(header.batch_size == batch.batch_size && header.num_ids == batch.num_ids, "pieces[",
            index, "].plan was made for batch_size ", header.batch_size, " and num_ids ",
            header.num_ids, ", not ", batch.batch_size, " and ", batch.num_ids);
    if (header.num_lookups == PlanHeader::kFailed) {
      fail(ROWPOOL_BAD_INDEX, "pieces[", index, "].plan was made from a bad id or offset");
    }
  }
}

}  // namespace rowpool::cpu

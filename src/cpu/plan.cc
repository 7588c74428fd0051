#include "cpu/plan.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "cpu/bags.h"
#include "cpu/repairs.h"

namespace rowpool::cpu {
namespace {

constexpr int64_t kLeastIdsPerTask = 1 << 14;

// Writes each id's lookup at its position. Ids that are left out get a key past all rows.
bool list_lookups(const TableLayout& layout, const Attempt attempt, const BagSpan span,
                  Lookup* lookups) {
  const Batch& batch = attempt.batch;
  const Table table = table_of(layout, span.place);
  for (int32_t bag = span.first_bag; bag < span.end_bag; ++bag) {
    const Range whole{batch.offset(bag), batch.offset(bag + 1)};
    if (!batch.is_sound(bag, whole.begin, whole.end)) return false;
    const Range part = span.clip(whole);
    for (int64_t position = part.begin; position < part.end; ++position) {
      const ResolvedId found = batch.resolve(batch.ids[position], table.rows, table.remapping);
      if (found.faults > 0 && !attempt.is_repaired) return false;
      const bool trains = is_row(found.row) && !table.frozen;
      lookups[position] = {trains ? table.first_key + found.row : layout.total_rows,
                           static_cast<int32_t>(position + attempt.skipped), bag};
    }
  }
  return true;
}

uint64_t hash_blocks(const TableLayout& layout, const Batch& batch) {
  if (!batch.has_blocks()) return 0;
  constexpr uint64_t kOddFactor = 0x9E3779B97F4A7C15;
  uint64_t hash = 0;
  for (size_t feature = 0; feature < layout.features.size(); ++feature) {
    hash = (hash ^ batch.first_bag_of(static_cast<int32_t>(feature))) * kOddFactor;
  }
  return hash;
}

// Returns false at a fault.
bool try_plan(const TableLayout& layout, const Threads& threads, const PlanProblem& problem,
              const Attempt& attempt) {
  const Plan plan = plan_of(problem);
  Arena arena(problem.workspace);
  const PlanWorkspace workspace(arena, problem.batch.num_ids);
  const BagSplit split(attempt.batch, kLeastIdsPerTask, Cuts::kAnywhere);
  const int32_t count = split.ids_in_use();
  log_line("cpu plan: ", count, " ids, ", split.tasks(), " tasks");
  Lookup* unsorted = workspace.input_for(count, layout.total_rows, plan.lookups);
  const auto list = [&](BagSpan span) { return list_lookups(layout, attempt, span, unsorted); };
  if (!split.run(threads, list)) return false;
  workspace.sort(threads, count, layout.total_rows, plan.lookups);
  const Lookup* first_left_out =
      std::partition_point(plan.lookups, plan.lookups + count,
                           [&](const Lookup& lookup) { return lookup.key < layout.total_rows; });
  plan.header->blocks_hash = hash_blocks(layout, problem.batch);
  plan.header->num_lookups = static_cast<int32_t>(first_left_out - plan.lookups);
  plan.header->was_repaired = attempt.is_repaired;
  return true;
}

}  // namespace

void mark_as_failed(uint64_t fingerprint, const PlanProblem& problem) {
  const Batch& batch = problem.batch;
  *plan_of(problem).header = {
      fingerprint, 0, batch.batch_size, batch.num_bags, batch.num_ids, PlanHeader::kFailed, false};
}

void make_plan(const TableLayout& layout, uint64_t fingerprint, const Threads& threads,
               const PlanProblem& problem) {
  mark_as_failed(fingerprint, problem);
  run_checked(layout, problem.batch, problem.op, problem.faults,
              [&](const Attempt& attempt) { return try_plan(layout, threads, problem, attempt); });
}

void check_plans(const TableLayout& layout, uint64_t fingerprint, const UpdateProblem& problem) {
  for (size_t index = 0; index < problem.pieces.size(); ++index) {
    const Batch& batch = problem.pieces[index].batch;
    const PlanHeader& header = *plan_of(problem.pieces[index]).header;
    require(header.fingerprint == fingerprint, "pieces[", index,
            "].plan is not a plan for these tables");
    require(header.batch_size == batch.batch_size && header.num_ids == batch.num_ids, "pieces[",
            index, "].plan was made for batch_size ", header.batch_size, " and num_ids ",
            header.num_ids, ", not ", batch.batch_size, " and ", batch.num_ids);
    require(header.num_bags == batch.num_bags, "pieces[", index, "].plan was made for ",
            header.num_bags, " bags, not ", batch.num_bags);
    check_blocks(layout, batch, ROWPOOL_OPERATOR_TABLES_UPDATE);
    if (header.num_lookups == PlanHeader::kFailed) {
      fail(ROWPOOL_BAD_INDEX, "pieces[", index, "].plan was made from a bad id or offset");
    }
    // Otherwise a row might take its gradient from a narrower feature's place.
    if (header.blocks_hash != hash_blocks(layout, batch)) {
      fail(ROWPOOL_BAD_INDEX, "pieces[", index,
           "].plan was made for blocks that gave the features other bags");
    }
  }
}

}  // namespace rowpool::cpu

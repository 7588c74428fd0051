#pragma once

#include <cstdint>

#include "core/arena.h"
#include "cpu/sort.h"
#include "cpu/threads.h"
#include "ops/tables.h"

namespace rowpool::cpu {

// One use of a row.
struct Lookup {
  uint32_t key;
  int32_t position;
  int32_t bag;
};

struct PlanHeader {
  uint64_t fingerprint;  // Of the tables that it was made for.
  uint64_t blocks_hash;  // Of the bags at which the features start.
  int32_t batch_size;
  int32_t num_bags;
  int32_t num_ids;
  int32_t num_lookups;  // Without the ids left out. kFailed until planning succeeds.
  bool was_repaired;

  static constexpr int32_t kFailed = -1;
};

// A batch's lookups, in order of key and then of position.
struct Plan {
  Plan(Arena& arena, int64_t num_ids)
      : header(arena.take<PlanHeader>(1)), lookups(arena.take<Lookup>(num_ids)) {}

  PlanHeader* header;
  Lookup* lookups;
};

using PlanWorkspace = KeySort<Lookup>;

// Makes updates refuse the plan, in place of whatever its buffer held, until make_plan succeeds.
void mark_as_failed(uint64_t fingerprint, const PlanProblem& problem);

void make_plan(const TableLayout& layout, uint64_t fingerprint, const Threads& threads,
               const PlanProblem& problem);

// Of a PlanProblem, an UpdatePiece, a RenormProblem or a QuantizeProblem.
template <class Planned>
Plan plan_of(const Planned& planned) {
  Arena arena(planned.plan);
  return {arena, planned.batch.num_ids};
}

// Throws unless each piece has a finished plan for its sizes, its blocks and these tables.
void check_plans(const TableLayout& layout, uint64_t fingerprint, const UpdateProblem& problem);

}  // namespace rowpool::cpu

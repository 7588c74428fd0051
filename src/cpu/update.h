#pragma once

#include <cstdint>

#include "core/arena.h"
#include "cpu/shares.h"
#include "cpu/sort.h"
#include "cpu/terms.h"
#include "cpu/threads.h"
#include "ops/tables.h"

namespace rowpool::cpu {

struct UpdateWorkspace {
  UpdateWorkspace(Arena& arena, const TableLayout& layout, int64_t num_pieces, int64_t num_ids)
      : merged(arena.take<Term>(num_pieces > 1 ? num_ids : 0)),
        merger(arena, num_pieces > 1 ? num_ids : 0),
        sums(arena, layout, num_ids) {}

  Term* merged;
  KeySort<Term> merger;
  TaskSums sums;
};

// The pieces' plans must have passed check_plans.
void update_tables(const TableLayout& layout, const Threads& threads, const UpdateProblem& problem);

}  // namespace rowpool::cpu

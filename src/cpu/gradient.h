#pragma once

#include "cpu/shares.h"
#include "cpu/threads.h"
#include "ops/tables.h"

// The gradients of tables and of per-sample weights.
namespace rowpool::cpu {

void write_table_gradient(const Threads& threads, const Backward& backward,
                          const GradientOutput& options);

void write_weight_gradients(const TableLayout& layout, const Threads& threads,
                            const WeightGradientProblem& problem);

}  // namespace rowpool::cpu

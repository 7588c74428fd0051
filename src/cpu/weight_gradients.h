#pragma once

#include "cpu/threads.h"
#include "ops/tables.h"

namespace rowpool::cpu {

void write_weight_gradients(const TableLayout& layout, const Threads& threads,
                            const WeightGradientProblem& problem);

}  // namespace rowpool::cpu

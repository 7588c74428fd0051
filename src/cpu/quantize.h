#pragma once

#include "cpu/threads.h"
#include "ops/tables.h"

namespace rowpool::cpu {

// Stores all the rows, or throws and stores none.
void quantize_rows(const Table& table, const Threads& threads, const QuantizeProblem& problem);

}  // namespace rowpool::cpu

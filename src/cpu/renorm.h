#pragma once

#include "cpu/threads.h"
#include "ops/tables.h"

namespace rowpool::cpu {

// The plan must have succeeded.
void limit_norms(const Table& table, const Threads& threads, const RenormProblem& problem);

}  // namespace rowpool::cpu

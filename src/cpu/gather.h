#pragma once

#include "cpu/threads.h"
#include "ops/gather.h"

namespace rowpool::cpu {

// Throws the first bad id before it writes anything.
void select_rows(const Threads& threads, const GatherProblem& problem);

}  // namespace rowpool::cpu

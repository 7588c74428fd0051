#pragma once

#include "cpu/threads.h"
#include "ops/tables.h"

namespace rowpool::cpu {

void look_up(const TableLayout& layout, const Threads& threads, const ForwardProblem& problem);

}  // namespace rowpool::cpu

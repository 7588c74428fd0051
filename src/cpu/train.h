#pragma once

#include "cpu/shares.h"
#include "cpu/threads.h"

namespace rowpool::cpu {

// Sums each row's terms, and applies the optimizer to the row once.
void train_rows(const Threads& threads, const Backward& backward);

}  // namespace rowpool::cpu

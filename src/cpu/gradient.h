#pragma once

#include "cpu/shares.h"
#include "cpu/threads.h"
#include "ops/tables.h"

namespace rowpool::cpu {

void write_table_gradient(const Threads& threads, const Backward& backward,
                          const GradientOutput& options);

}  // namespace rowpool::cpu

#pragma once

#include "core/optimizers.h"
#include "ops/arguments.h"
#include "ops/tables.h"

namespace rowpool {

// At least 0, and finite as a float. Only 0 becomes 0, which may mean "off".
float check_setting(double value, const char* name);

struct CheckedOptimizer {
  OptimizerOptions options;
  Region row_state, first_moment, second_moment, step;  // Written.
  Region learning_rate, seed;
};

CheckedOptimizer check_optimizer(const TableLayout& layout, const rowpool_optimizer& given,
                                 const HostTables& host);

}  // namespace rowpool

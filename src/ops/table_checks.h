#pragma once

#include "ops/arguments.h"
#include "ops/backend.h"
#include "ops/tables.h"
#include "rowpool/rowpool.h"

// Turns the C arguments of the table operators into problems, or throws.
namespace rowpool {

Table check_table(const rowpool_table& given, uint32_t first_key = 0);
TableLayout check_layout(const rowpool_tables_options& options);

// Checks the sizes only, and leaves the pointers null.
Batch check_batch_sizes(const TableLayout& layout, const rowpool_batch& batch);

Region check_storage(const TableLayout& layout, const void* data, size_t bytes);
Region check_remapping(const TableLayout& layout, const int32_t* data, size_t bytes);

// The caller fills in the problems' fault records.
ForwardProblem check_forward(const TableLayout& layout, const TableKernels& kernels,
                             const rowpool_forward_args& args);
PlanProblem check_plan(const TableLayout& layout, const TableKernels& kernels,
                       const rowpool_plan_args& args);
UpdateProblem check_update(const TableLayout& layout, const TableKernels& kernels,
                           const rowpool_update_args& args);
UpdateProblem check_gradient(const TableLayout& layout, const TableKernels& kernels,
                             const rowpool_gradient_args& args);
WeightGradientProblem check_weights_gradient(const TableLayout& layout, const TableKernels& kernels,
                                             const rowpool_weights_gradient_args& args);
PrefetchProblem check_prefetch(const TableLayout& layout, const TableKernels& kernels,
                               const rowpool_prefetch_args& args);

}  // namespace rowpool

#include "api/boundary.h"
#include "ops/arguments.h"
#include "ops/table_checks.h"

using namespace rowpool;

namespace {

// For an operator that takes a fault record.
template <class Args, class Problem>
void check_and_run(const rowpool_tables* tables, const Args* args,
                   Problem (*check)(const TableLayout&, const TableKernels&, const Args&),
                   void (TableKernels::*run)(const Problem&, void*) const, void* stream) {
  const auto& [context, layout, kernels] = deref(tables, "tables");
  const Args given = read_struct(args, "args");
  Problem problem = check(layout, *kernels, given);
  problem.faults = check_faults(given.faults, context);
  (*kernels.*run)(problem, stream);
}

}  // namespace

rowpool_status rowpool_tables_create(const rowpool_context* context,
                                     const rowpool_tables_options* options,
                                     rowpool_tables** tables) {
  return guarded(__func__, [&] {
    deref(tables, "tables") = nullptr;
    auto made = std::make_unique<rowpool_tables>();
    made->context = deref(context, "context");
    made->layout = check_layout(read_struct(options, "options"));
    made->kernels = context->device->make_table_kernels(made->layout);
    *tables = made.release();
  });
}

void rowpool_tables_destroy(rowpool_tables* tables) { delete tables; }

rowpool_status rowpool_tables_query_sizes(const rowpool_tables* tables, const rowpool_batch* batch,
                                          rowpool_tables_sizes* sizes) {
  return guarded(__func__, [&] {
    const auto& [context, layout, kernels] = deref(tables, "tables");
    const Batch shape = check_batch_sizes(layout, read_struct(batch, "batch"));
    const auto [plan, plan_workspace] =
        layout.only_serves() ? PlanBytes{} : kernels->plan_bytes(shape.num_ids);
    write_struct(sizes, "sizes",
                 {0, kernels->forward_workspace_bytes(shape, /*int8_output=*/false), plan,
                  plan_workspace, kernels->forward_workspace_bytes(shape, /*int8_output=*/true)});
  });
}

rowpool_status rowpool_tables_query_update_workspace(const rowpool_tables* tables,
                                                     int64_t num_pieces, int64_t num_ids,
                                                     size_t* bytes) {
  return guarded(__func__, [&] {
    check_count(num_pieces, 1, ROWPOOL_MAX_COUNT, "num_pieces");
    check_size(num_ids, "num_ids");
    deref(bytes, "bytes") =
        deref(tables, "tables").kernels->update_workspace_bytes(num_pieces, num_ids);
  });
}

rowpool_status rowpool_tables_forward(const rowpool_tables* tables,
                                      const rowpool_forward_args* args, void* stream) {
  return guarded(__func__, [&] {
    check_and_run(tables, args, check_forward, &TableKernels::forward, stream);
  });
}

rowpool_status rowpool_tables_plan(const rowpool_tables* tables, const rowpool_plan_args* args,
                                   void* stream) {
  return guarded(__func__,
                 [&] { check_and_run(tables, args, check_plan, &TableKernels::plan, stream); });
}

rowpool_status rowpool_tables_update(const rowpool_tables* tables, const rowpool_update_args* args,
                                     void* stream) {
  return guarded(__func__,
                 [&] { check_and_run(tables, args, check_update, &TableKernels::update, stream); });
}

rowpool_status rowpool_tables_gradient(const rowpool_tables* tables,
                                       const rowpool_gradient_args* args, void* stream) {
  return guarded(__func__, [&] {
    check_and_run(tables, args, check_gradient, &TableKernels::update, stream);
  });
}

rowpool_status rowpool_tables_weights_gradient(const rowpool_tables* tables,
                                               const rowpool_weights_gradient_args* args,
                                               void* stream) {
  return guarded(__func__, [&] {
    const auto& [context, layout, kernels] = deref(tables, "tables");
    kernels->weight_gradients(check_weights_gradient(layout, *kernels, read_struct(args, "args")),
                              stream);
  });
}

#include "ops/quantize.h"

#include "core/arena.h"
#include "ops/arguments.h"
#include "ops/table_checks.h"

namespace rowpool {
namespace {

TableLayout check_single_table(const rowpool_table* table) {
  Table checked = check_table(read_struct(table, "table"));
  require(!checked.on_host, "table.location is host, which is for descriptors only");
  checked.frozen = false;  // That is about training. Here a plan would pass over every id.
  return TableLayout::of(checked, Pooling::kNone);
}

// A plan groups the ids that name one row, so that only the last of them is stored.
struct ReplacementWorkspace {
  std::byte* plan;
  std::byte* scratch;

  ReplacementWorkspace(Arena& arena, const PlanBytes& bytes)
      : plan(arena.take<std::byte>(static_cast<int64_t>(bytes.plan))),
        scratch(arena.take<std::byte>(static_cast<int64_t>(bytes.workspace))) {}
};

// Also sets the problem's strides.
Region check_values(const rowpool_quantize_args& args, int32_t dim, QuantizeProblem& problem) {
  const int64_t* strides = args.value_strides;
  const auto check_stride = [](int64_t stride, int64_t size, const char* name) {
    return size <= 1 ? 0 : check_count(stride, 0, kMostElements / size, name);
  };
  problem.row_stride =
      check_stride(strides == nullptr ? dim : strides[0], args.count, "value_strides[0]");
  problem.column_stride =
      check_stride(strides == nullptr ? 1 : strides[1], dim, "value_strides[1]");
  if (dim == 1) problem.column_stride = 1;
  const int64_t last =
      ((args.count - 1) * problem.row_stride) + ((dim - 1) * problem.column_stride);
  return check_array("values", args.values, args.count == 0 ? 0 : last + 1,
                     element_bytes(problem.type));
}

}  // namespace

size_t quantize_workspace_bytes(const Device& device, const rowpool_table* table, int64_t count) {
  const TableLayout layout = check_single_table(table);
  return bytes_of<ReplacementWorkspace>(
      device.make_table_kernels(layout)->plan_bytes(check_size(count, "count")));
}

void quantize(const Device& device, const rowpool_quantize_args& args, FaultRecord* faults,
              void* stream) {
  const TableLayout layout = check_single_table(args.table);
  const Table& table = layout.tables[0];
  require(args.recipe == ROWPOOL_RECIPE_DEFAULT ||
              (args.recipe == ROWPOOL_RECIPE_ROUND_LAST && table.coding.codes == Codes::kInt8Front),
          "recipe is ", args.recipe, ", which ", table.type_name(), " rows do not have");
  // The pointer alone cannot tell: an empty array of ids may come as NULL.
  const bool replaces = args.ids != nullptr || args.id_dtype != 0;
  check_count(args.count, 0, replaces ? ROWPOOL_MAX_COUNT : ROWPOOL_MAX_ROWS, "count");
  require(replaces || args.count == table.rows, "count is ", args.count,
          "; without ids it must be the table's rows, ", table.rows);
  require(!replaces || args.ids != nullptr || args.count == 0, "ids is NULL, but id_dtype is set");
  QuantizeProblem problem{static_cast<const std::byte*>(args.values),
                          check_float_type(args.value_dtype, "value_dtype"),
                          /*row_stride=*/0,
                          /*column_stride=*/0,
                          args.recipe,
                          static_cast<std::byte*>(args.storage),
                          Batch{},
                          /*plan=*/nullptr,
                          faults};
  const Region values = check_values(args, table.dim, problem);
  // Only this table's part, so that the values may lie elsewhere in the storage.
  Region rows = check_storage(layout, args.storage, args.storage_bytes);
  rows.data = problem.storage + table.storage_offset;
  rows.bytes -= table.storage_offset;
  if (args.count == 0) return;

  const auto kernels = device.make_table_kernels(layout);
  if (!replaces) {
    check_disjoint({rows}, {values});
  } else {
    Batch& batch = problem.batch;
    batch = Batch::of_one_bag(check_index_array(args.ids, args.id_dtype, "id_dtype"),
                              static_cast<int32_t>(args.count));
    batch.remapping = args.remapping;
    Arena arena(args.workspace);
    const ReplacementWorkspace workspace(arena, kernels->plan_bytes(batch.num_ids));
    check_disjoint({rows, check_workspace(args, arena.used())},
                   {values, check_indices("ids", batch.ids, batch.num_ids),
                    check_remapping(layout, args.remapping, args.remapping_bytes)});
    kernels->plan({batch, workspace.plan, workspace.scratch, faults, ROWPOOL_OPERATOR_QUANTIZE},
                  stream);
    problem.plan = workspace.plan;
  }
  kernels->quantize(problem, stream);
}

void dequantize(const Device& device, const rowpool_dequantize_args& args, void* stream) {
  const TableLayout whole = check_single_table(args.table);
  const Table& table = whole.tables[0];
  Matrix<std::byte> output{static_cast<std::byte*>(args.output), args.output_stride,
                           check_float_type(args.output_dtype, "output_dtype")};
  check_disjoint({check_matrix("output", output.data, element_bytes(output.type), table.rows,
                               table.dim, output.stride)},
                 {check_storage(whole, args.storage, args.storage_bytes)});
  for (int64_t first = 0; first < table.rows; first += ROWPOOL_MAX_COUNT) {
    Table part = table;
    part.storage_offset = table.row_offset(static_cast<uint32_t>(first));
    part.rows = static_cast<uint32_t>(smaller(table.rows - first, ROWPOOL_MAX_COUNT));
    part.remapping = {};
    const TableLayout layout = TableLayout::of(part, Pooling::kNone);
    device.make_table_kernels(layout)->dequantize(static_cast<const std::byte*>(args.storage),
                                                  {output.at(first, 0), output.stride, output.type},
                                                  stream);
  }
}

}  // namespace rowpool

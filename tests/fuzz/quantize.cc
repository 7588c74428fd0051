#include "fuzz/table_shapes.h"
#include "fuzz/trial.h"

namespace fuzz {
namespace {

void add_ids(Trial& trial, const rowpool_table& table, rowpool_quantize_args& args) {
  args.count = trial.choose.number(trial.choose.length(0, trial.most_items()));
  args.id_dtype = trial.choose.index_type();
  args.ids = trial.memory.indices(trial.memory.ids(args.count, count_ids(table)), args.id_dtype);
  const Remapping remapping = choose_remapping(trial, {table});
  args.remapping = remapping.entries;
  args.remapping_bytes = remapping.bytes;
  size_t bytes = 0;
  FUZZ_CALL(trial, {}, rowpool_quantize_query_workspace, trial.context.get(), args.table,
            args.count, &bytes);
  trial.memory.claim_workspace(args, bytes);
}

void quantize(Trial& trial, const rowpool_table& table, rowpool_quantize_args args) {
  Choices& choose = trial.choose;
  args.count = choose.number(table.rows);
  if (choose.flip()) add_ids(trial, table, args);
  const std::array<int64_t, 4> shape{args.count, table.dim, 1, 1};
  args.value_strides = trial.memory.strides(shape, /*is_input=*/true);
  args.value_dtype = choose.float_type();
  args.values =
      trial.memory.output(strided_extent(shape, args.value_strides), bytes_of(args.value_dtype));
  args.recipe = choose.option(table.dtype == ROWPOOL_INT8_FRONT && choose.flip() ? 1 : 0);
  args.faults = trial.faults.get();
  const rowpool_quantize_args* given = trial.memory.one(args);
  const Writes writes{{args.workspace}, {args.storage}};
  FUZZ_CALL(trial, writes, rowpool_quantize, trial.context.get(), given, nullptr);
}

void dequantize(Trial& trial, const rowpool_table& table, const rowpool_quantize_args& stored) {
  rowpool_dequantize_args args{};
  args.table = stored.table;
  args.storage = stored.storage;
  args.storage_bytes = stored.storage_bytes;
  args.output_stride = trial.choose.stride(table.dim);
  args.output_dtype = trial.choose.float_type();
  args.output = trial.memory.output(matrix_extent(table.rows, table.dim, args.output_stride),
                                    bytes_of(args.output_dtype));
  args.reserved = trial.choose.option(0);
  const rowpool_dequantize_args* given = trial.memory.one(args);
  FUZZ_CALL(trial, Writes{{args.output}}, rowpool_dequantize, trial.context.get(), given, nullptr);
}

}  // namespace

void try_quantizing(Trial& trial) {
  Choices& choose = trial.choose;
  const rowpool_dtype dtype = choose.one_in(4) ? choose.float_type() : choose.quantized_type();
  const int64_t dim = choose.length(1, 1 << 11);
  const rowpool_table table = choose_table(trial, dtype, dim, choose.below(40), /*serves=*/true);
  rowpool_quantize_args args{};
  args.table = trial.memory.one(table);
  trial.memory.claim_values(args.storage, args.storage_bytes, end_in_storage(trial, table),
                            bytes_of(dtype));
  quantize(trial, table, args);
  dequantize(trial, table, args);
}

}  // namespace fuzz

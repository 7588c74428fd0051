// The operators that write and read whole packed rows.
#include "call.h"
#include "packed_rows.h"

namespace rowpool::binding {
namespace {

// Packed rows as the storage of a table, whose last row has its gap too. A slice of wider rows may
// end its buffer before that gap does, and is then copied.
struct TableStorage {
  TableStorage(const Tensor& data, int64_t format, int64_t dim)
      : tensor(data), table(PackedRows(data, format, dim).table) {
    int64_t buffer_bytes = 0;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(data.get(), &buffer_bytes));
    if (static_cast<int64_t>(bytes()) <= buffer_bytes - data.storage_offset()) return;
    tensor = contiguous(data);
    table = PackedRows(tensor, format, dim).table;
  }

  [[nodiscard]] size_t bytes() const { return table.rows * table.row_stride; }

  Tensor tensor;
  rowpool_table table;
};

// Without ids, `values` replaces every row.
void quantize_rows(int64_t fault_record, const Tensor& data, int64_t format, int64_t dim,
                   const Tensor& values, int64_t recipe, const OptionalTensor& given_ids,
                   const OptionalTensor& remapping) {
  const Call call(data.device(), fault_record);
  TableStorage storage(data, format, dim);
  auto args = sized<rowpool_quantize_args>();
  args.count = given_ids ? given_ids->numel() : storage.table.rows;
  check_device(values, "values", call.device);
  require(values.dim() == 2 && values.size(0) == args.count && values.size(1) == dim,
          "values has shape ", ShapeOf{values}, "; it must be [", args.count, ", ", dim, ']');
  args.table = &storage.table;
  args.storage = storage.tensor.mutable_data_ptr();
  args.storage_bytes = storage.bytes();
  args.values = values.const_data_ptr();
  args.value_strides = values.strides().data();
  args.value_dtype = float_dtype(values.scalar_type(), "values");
  args.recipe = as_int32(recipe, "recipe");
  args.faults = call.faults;
  set_remapping(args, remapping, call.device);
  if (remapping) storage.table.remapping_size = remapping->numel();
  OptionalTensor ids;
  if (given_ids) {
    args.ids = ids.emplace(check_vector(*given_ids, "ids", call.device)).const_data_ptr();
    args.id_dtype = index_dtype(ids->scalar_type(), "ids");
    check(rowpool_quantize_query_workspace(call.context, args.table, args.count,
                                           &args.workspace_bytes));
  }
  const Scratch workspace("the workspace", args.workspace_bytes, call.device);
  args.workspace = workspace.data();
  check(rowpool_quantize(call.context, &args, call.stream));
  if (storage.tensor.get() != data.get()) copy(storage.tensor, data);
}

Tensor dequantize_rows(const Tensor& data, int64_t format, int64_t dim, ScalarType dtype) {
  const Call call(data.device());
  const TableStorage storage(data, format, dim);
  auto args = sized<rowpool_dequantize_args>();
  args.output_dtype = float_dtype(dtype, "dtype");
  Tensor output = allocate("the output", {storage.table.rows, dim}, dtype, call.device);
  args.table = &storage.table;
  args.storage = storage.tensor.const_data_ptr();
  args.storage_bytes = storage.bytes();
  args.output = output.mutable_data_ptr();
  check(rowpool_dequantize(call.context, &args, call.stream));
  return output;
}

template <class Library>
void implement(Library& library) {
  library.impl("quantize_rows", TORCH_BOX(&quantize_rows));
  library.impl("dequantize_rows", TORCH_BOX(&dequantize_rows));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rowpool, library) {
  library.def(
      "quantize_rows(SymInt fault_record, Tensor(a!) data, int format, int dim, Tensor values, "
      "int recipe, Tensor? ids, Tensor? remapping) -> ()");
  library.def("dequantize_rows(Tensor data, int format, int dim, ScalarType dtype) -> Tensor");
}

ROWPOOL_IMPLEMENT_ON_DEVICES(implement)

}  // namespace rowpool::binding

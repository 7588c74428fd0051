#include "lookups.h"

namespace rowpool::binding {

Call::Call(Device where, int64_t fault_record, bool poll)
    : device(where),
      context(find_context(where)),
      faults(find_faults(where, fault_record)),
      stream(current_stream(where)) {
  if (poll) poll_faults(faults);
}

void Call::check_device(const Tensor& tensor, const char* name) const {
  const Device found = tensor.device();
  expect(found == device, "Expected all tensors to be on the same device, but ", name, " is on ",
         NameOf{found}, " and the rows are on ", NameOf{device});
}

rowpool_dtype Call::id_dtype(const Tensor& ids, const char* name) const {
  check_device(ids, name);
  const ScalarType type = ids.scalar_type();
  expect(type == ScalarType::Long || type == ScalarType::Int, name, " is ", type,
         "; it must be int32 or int64");
  return index_dtype(type, name);
}

void Call::select(const rowpool_selection* selections, size_t count) const {
  check(rowpool_index_select(context, selections, static_cast<int64_t>(count), faults, stream));
}

int64_t product(Shape shape, size_t begin, size_t end) {
  int64_t elements = 1;
  for (size_t axis = begin; axis < end; ++axis) elements *= shape[axis];
  return elements;
}

std::optional<int64_t> merged_stride(Shape shape, Shape strides, size_t begin, size_t end) {
  int64_t stride = 1;
  int64_t length = 1;
  for (size_t axis = end; axis-- > begin;) {
    if (shape[axis] <= 1) continue;
    if (length == 1) stride = strides[axis];
    if (strides[axis] != stride * length) return std::nullopt;
    length *= shape[axis];
  }
  return stride;
}

std::optional<ThreeStrides> strides_around(const Tensor& tensor, size_t axis) {
  const Shape shape = tensor.sizes();
  if (shape.empty()) return ThreeStrides{1, 1, 1};
  const Shape strides = tensor.strides();
  const auto outer = merged_stride(shape, strides, 0, axis);
  const auto inner = merged_stride(shape, strides, axis + 1, shape.size());
  if (!outer || !inner) return std::nullopt;
  return ThreeStrides{*outer, strides[axis], *inner};
}

Selection::Selection(const Call& call, const Tensor& input, size_t axis, const Tensor& ids)
    : input_(input), ids_(ids) {
  const Shape shape = input.sizes();
  selection_.outer = product(shape, 0, axis);
  selection_.rows = shape.empty() ? 1 : shape[axis];
  selection_.inner = product(shape, axis + 1, shape.size());
  selection_.element_bytes = static_cast<int64_t>(input.element_size());
  selection_.id_dtype = call.id_dtype(ids, "index");
  selection_.num_ids = ids.numel();

  if (const auto strides = strides_around(input, axis)) {
    input_strides_ = *strides;
  } else {
    input_ = contiguous(input);
    input_strides_ = {selection_.rows * selection_.inner, selection_.inner, 1};
  }
  if (const auto stride = merged_stride(ids.sizes(), ids.strides(), 0, ids.dim())) {
    id_stride_ = *stride;
  } else {
    ids_ = contiguous(ids);
  }
}

rowpool_selection Selection::into(const Tensor& output) const {
  rowpool_selection selection = selection_;
  selection.input = input_.const_data_ptr();
  selection.input_strides = input_strides_.data();
  selection.ids = ids_.const_data_ptr();
  selection.id_stride = &id_stride_;
  selection.output = output.mutable_data_ptr();
  return selection;
}

void run_backward(const Call& call, rowpool_embedding_backward_args args) {
  if (args.table_gradient != nullptr) {
    check(rowpool_embedding_query_workspace(call.context, args.embedding,
                                            ROWPOOL_EMBEDDING_BACKWARD, &args.workspace_bytes));
  }
  const Scratch workspace("the backward's workspace", args.workspace_bytes, call.device);
  args.workspace = workspace.data();
  check(rowpool_embedding_backward(call.context, &args, call.stream));
}

rowpool_dtype table_dtype(ScalarType type, const char* name) {
  if (type == ScalarType::Double) return ROWPOOL_FLOAT64;
  expect(type == ScalarType::Float || type == ScalarType::Half || type == ScalarType::BFloat16,
         name, " is ", type, "; it must be float64, float32, float16 or bfloat16");
  return float_dtype(type, name);
}

}  // namespace rowpool::binding

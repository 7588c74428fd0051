#include "selection.h"

namespace rowpool::binding {

Selection::Selection(const Call& call, const Tensor& input, size_t axis, const Tensor& ids)
    : input_(input), ids_(check_id_count(ids, "index")) {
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

void Selection::write(const Call& call, const Tensor& output) const {
  const rowpool_selection selection = into(output);
  call.select(&selection, 1);
}

}  // namespace rowpool::binding

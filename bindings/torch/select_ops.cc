// index_select, alone and in groups.
#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "overloads.h"
#include "selection.h"

namespace rowpool::binding {
namespace {

using Sizes = std::vector<int64_t>;

size_t check_axis(const Tensor& tensor, int64_t dim) {
  const int64_t rank = std::max<int64_t>(tensor.dim(), 1);
  expect<std::out_of_range>(dim >= -rank && dim < rank, "Dimension out of range: dim is ", dim,
                            "; it must be from ", -rank, " to ", rank - 1);
  return dim < 0 ? dim + rank : dim;
}

Sizes resized(const Tensor& tensor, size_t axis, int64_t length) {
  Sizes shape = tensor.sizes().vec();
  if (!shape.empty()) shape[axis] = length;
  return shape;
}

Sizes selected_shape(const Tensor& input, size_t axis, const Tensor& index) {
  expect<std::out_of_range>(index.dim() <= 1, "index has shape ", ShapeOf{index},
                            "; it must be 0-d or 1-D");
  const int64_t count = index.numel();
  expect(input.dim() > 0 || count == 1, "index has ", count, " values; a 0-d input takes one");
  return resized(input, axis, count);
}

Tensor select_into_new(const Call& call, const Tensor& input, size_t axis, const Tensor& index) {
  const Selection source(call, input, axis, index);
  Tensor output = allocate_like("the output", selected_shape(input, axis, index), input);
  source.write(call, output);
  return output;
}

Tensor index_select(int64_t fault_record, bool poll, const Tensor& input, int64_t dim,
                    const Tensor& index) {
  const Call call(input.device(), fault_record, poll);
  return select_into_new(call, input, check_axis(input, dim), index);
}

// The bytes from a tensor's first element to its last.
struct Span {
  explicit Span(const Tensor& tensor)
      : begin(reinterpret_cast<uintptr_t>(tensor.const_data_ptr())), end(begin) {
    if (tensor.numel() == 0) return;
    int64_t extent = 1;
    for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
      extent += (tensor.size(axis) - 1) * tensor.stride(axis);
    }
    end += extent * tensor.element_size();
    dense = extent == tensor.numel();
  }

  uintptr_t begin;
  uintptr_t end;
  bool dense = false;
};

// As PyTorch does, refuses a certain overlap and allows views that may only interleave.
bool may_overlap(const Tensor& out, const Tensor& source, const char* name) {
  const Span written(out);
  const Span read(source);
  const bool meet = std::max(written.begin, read.begin) < std::min(written.end, read.end);
  expect(!(meet && written.dense && read.dense), "unsupported operation: out overlaps ", name);
  return meet;
}

void index_select_into(int64_t fault_record, bool poll, const Tensor& input, int64_t dim,
                       const Tensor& index, const Tensor& out) {
  const Call call(input.device(), fault_record, poll);
  const size_t axis = check_axis(input, dim);
  call.check_device(out, "out");
  expect(have_one_type(out, input) && out.sizes().equals(selected_shape(input, axis, index)),
         "out, of shape ", ShapeOf{out}, ", does not have the result's shape and type");
  for (int64_t at = 0; at < out.dim() && out.numel() > 0; ++at) {
    expect(out.size(at) == 1 || out.stride(at) != 0,
           "unsupported operation: several elements of out share one memory location");
  }
  const bool meets_input = may_overlap(out, input, "input");
  const bool meets_index = may_overlap(out, index, "index");
  const auto strides = strides_around(out, axis);
  if (meets_input || meets_index || !strides) {
    copy(select_into_new(call, input, axis, index), out);
    return;
  }
  const Selection source(call, input, axis, index);
  rowpool_selection selection = source.into(out);
  selection.output_strides = strides->data();
  call.select(&selection, 1);
}

ScalarType real_type(ScalarType type) {
  if (type == ScalarType::ComplexHalf) return ScalarType::Half;
  if (type == ScalarType::ComplexFloat) return ScalarType::Float;
  return type == ScalarType::ComplexDouble ? ScalarType::Double : type;
}

Tensor index_select_backward(const Tensor& gradient, int64_t dim, const Tensor& index,
                             int64_t rows) {
  const Call call(gradient.device());
  const size_t axis = check_axis(gradient, dim);
  const Shape shape = gradient.sizes();
  expect(shape.equals(selected_shape(gradient, axis, index)) && (!shape.empty() || rows == 1),
         "gradient has shape ", ShapeOf{gradient}, ", which does not match the index");
  Tensor result = allocate_like("the gradient", resized(gradient, axis, rows), gradient);
  if (result.numel() == 0) return result;

  const Tensor values = contiguous(gradient);
  const Tensor ids = contiguous(index);
  const ScalarType type = real_type(gradient.scalar_type());
  const int64_t outer = product(shape, 0, axis);
  auto embedding = sized<rowpool_embedding>();
  embedding.rows = rows;
  embedding.dim = product(shape, axis + 1, shape.size()) * (type == gradient.scalar_type() ? 1 : 2);
  embedding.dtype = table_dtype(type, "gradient");
  embedding.id_dtype = call.id_dtype(ids, "index");
  embedding.ids = ids.const_data_ptr();
  embedding.num_ids = ids.numel();
  embedding.outer = &outer;
  auto args = sized<rowpool_embedding_backward_args>();
  args.embedding = &embedding;
  args.gradient = values.const_data_ptr();
  args.gradient_dtype = embedding.dtype;
  args.table_gradient = result.mutable_data_ptr();
  call.backward(args);
  return result;
}

std::vector<Tensor> group_index_select(int64_t fault_record, bool poll,
                                       const std::vector<Tensor>& inputs,
                                       const std::vector<Tensor>& indices) {
  expect(!inputs.empty() && inputs.size() == indices.size(), "the group has ", inputs.size(),
         " inputs and ", indices.size(), " indices; it must have as many of each, and some");
  const Call call(inputs[0].device(), fault_record, poll);
  std::vector<Selection> sources;
  sources.reserve(inputs.size());  // The selections point into them.
  std::vector<rowpool_selection> selections;
  std::vector<Tensor> outputs;
  for (size_t member = 0; member < inputs.size(); ++member) {
    const Tensor& input = inputs[member];
    call.check_device(input, "an input");
    sources.emplace_back(call, input, 0, indices[member]);
    outputs.push_back(allocate_like("an output", selected_shape(input, 0, indices[member]), input));
    selections.push_back(sources.back().into(outputs.back()));
  }
  call.select(selections.data(), selections.size());
  return outputs;
}

int64_t sum_of_products(const Sizes& left, const Sizes& right) {
  int64_t sum = 0;
  for (size_t member = 0; member < left.size(); ++member) {
    int64_t term = 0;
    expect(left[member] >= 0 && right[member] >= 0 &&
               !__builtin_mul_overflow(left[member], right[member], &term) &&
               !__builtin_add_overflow(sum, term, &sum),
           "a size of member ", member, " is negative or too large");
  }
  return sum;
}

// Selects from matrices that lie end to end. The results lie end to end too, or side by side.
Tensor batch_index_select(int64_t fault_record, bool poll, const Tensor& inputs,
                          const Tensor& indices, const Sizes& counts, const Sizes& rows,
                          const Sizes& columns, bool side_by_side) {
  const Call call(inputs.device(), fault_record, poll);
  expect(counts.size() == rows.size() && counts.size() == columns.size(),
         "input_num_indices, input_rows and input_columns have ", counts.size(), ", ", rows.size(),
         " and ", columns.size(), " entries; they must have as many");
  const Sizes ones(counts.size(), 1);
  const int64_t num_elements = sum_of_products(rows, columns);
  const int64_t num_ids = sum_of_products(counts, ones);
  expect(inputs.numel() == num_elements, "inputs has ", inputs.numel(),
         " elements, but input_rows and input_columns describe ", num_elements);
  expect(indices.numel() == num_ids, "indices has ", indices.numel(),
         " elements, but input_num_indices adds up to ", num_ids);
  expect(!side_by_side ||
             std::adjacent_find(counts.begin(), counts.end(), std::not_equal_to()) == counts.end(),
         "permute_output_dim_0_1 needs all of input_num_indices to be equal");

  const Tensor values = contiguous(inputs);
  const Tensor ids = contiguous(indices);
  Tensor output = allocate_like("the output", {sum_of_products(counts, columns)}, inputs);
  const ThreeStrides wide_rows{0, sum_of_products(columns, ones), 1};
  auto next = sized<rowpool_selection>();
  next.outer = 1;
  next.element_bytes = static_cast<int64_t>(inputs.element_size());
  next.id_dtype = call.id_dtype(ids, "indices");
  next.output_strides = side_by_side ? wide_rows.data() : nullptr;
  if (num_ids == 0) return output;

  const auto* input_at = static_cast<const std::byte*>(values.const_data_ptr());
  const auto* ids_at = static_cast<const std::byte*>(ids.const_data_ptr());
  auto* output_at = static_cast<std::byte*>(output.mutable_data_ptr());
  std::vector<rowpool_selection> selections;
  for (size_t member = 0; member < counts.size(); ++member) {
    next.rows = rows[member];
    next.inner = columns[member];
    next.num_ids = counts[member];
    next.input = input_at;
    next.ids = ids_at;
    next.output = output_at;
    selections.push_back(next);
    const int64_t row_bytes = next.inner * next.element_bytes;
    input_at += next.rows * row_bytes;
    ids_at += next.num_ids * ids.element_size();
    output_at += side_by_side ? row_bytes : next.num_ids * row_bytes;
  }
  call.select(selections.data(), selections.size());
  return output;
}

template <class Library>
void implement(Library& library) {
  implement_lookup(library, "index_select", TORCH_BOX(&index_select));
  implement_lookup(library, "index_select_into", TORCH_BOX(&index_select_into));
  implement_lookup(library, "group_index_select", TORCH_BOX(&group_index_select));
  implement_lookup(library, "batch_index_select", TORCH_BOX(&batch_index_select));
  library.impl("_index_select_backward", TORCH_BOX(&index_select_backward));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rowpool, library) {
  define_lookup(library, "index_select", "Tensor input, int dim, Tensor index) -> Tensor");
  define_lookup(library, "index_select_into",
                "Tensor input, int dim, Tensor index, Tensor(a!) out) -> ()");
  define_lookup(library, "group_index_select", "Tensor[] inputs, Tensor[] indices) -> Tensor[]");
  define_lookup(library, "batch_index_select",
                "Tensor inputs, Tensor indices, SymInt[] counts, SymInt[] rows, SymInt[] columns, "
                "bool side_by_side) -> Tensor");
  library.def(
      "_index_select_backward(Tensor gradient, int dim, Tensor index, SymInt rows) -> Tensor");
}

ROWPOOL_IMPLEMENT_ON_DEVICES(implement)

}  // namespace rowpool::binding

// embedding and embedding_bag. A padding_idx or vocab_stop of -1 means none.
#include <algorithm>
#include <optional>
#include <vector>

#include "embedding.h"
#include "overloads.h"
#include "selection.h"

namespace rowpool::binding {
namespace {

void check_weight(const Tensor& weight) {
  expect(weight.dim() == 2, "'weight' must be 2-D, but has shape ", ShapeOf{weight});
}

std::vector<int64_t> shape_of_rows(const Tensor& ids, int64_t dim) {
  std::vector<int64_t> shape(ids.dim() + 1, dim);
  std::copy_n(ids.sizes().begin(), ids.dim(), shape.begin());
  return shape;
}

// The last three arguments are for backward.
Tensor embedding(int64_t fault_record, bool poll, const Tensor& weight, const Tensor& ids,
                 int64_t vocab_start, int64_t vocab_stop, double scale,
                 std::optional<ScalarType> output_dtype, int64_t /*padding_idx*/,
                 bool /*scale_grad_by_freq*/, bool /*sparse*/) {
  const Call call(weight.device(), fault_record, poll);
  check_weight(weight);
  const std::vector<int64_t> shape = shape_of_rows(ids, weight.size(1));
  if (vocab_stop < 0 && scale == 1 && (!output_dtype || *output_dtype == weight.scalar_type())) {
    // A selection takes any type and any strides.
    const Selection source(call, weight, 0, ids);
    Tensor output = allocate_like("the output", shape, weight);
    source.write(call, output);
    return output;
  }
  Embedding lookup(call, weight, ids);
  lookup.set_vocabulary(vocab_start, vocab_stop);
  lookup.set_scale(scale);
  Tensor output =
      allocate("the output", shape, output_dtype.value_or(weight.scalar_type()), call.device);
  lookup.forward(weight, output);
  return output;
}

TensorPair embedding_backward(const Tensor& gradient, const Tensor& ids, int64_t rows,
                              ScalarType dtype, int64_t vocab_start, int64_t vocab_stop,
                              double scale, int64_t padding_idx, bool scale_grad_by_freq,
                              bool sparse) {
  const Call call(gradient.device());
  Embedding lookup(call, rows, gradient.size(-1), dtype, ids);
  lookup.set_vocabulary(vocab_start, vocab_stop);
  lookup.set_scale(scale);
  lookup.set_padding(padding_idx);
  return lookup.weight_gradient(gradient, scale_grad_by_freq, sparse);
}

// Also returns the winners, of which only max pooling has any.
TensorPair embedding_bag(int64_t fault_record, bool poll, const Tensor& weight, const Tensor& ids,
                         const OptionalTensor& offsets, const OptionalTensor& per_sample_weights,
                         bool include_last_offset, int64_t pooling, int64_t padding_idx,
                         bool /*scale_grad_by_freq*/, bool /*sparse*/) {
  const Call call(weight.device(), fault_record, poll);
  check_weight(weight);
  Embedding lookup(call, weight, ids);
  lookup.set_bags(offsets, include_last_offset, pooling);
  lookup.set_sample_weights(per_sample_weights);
  lookup.set_padding(padding_idx);
  const int64_t count = lookup.num_bags();
  const int64_t dim = weight.size(1);
  const Tensor output = allocate_like("the output", {count, dim}, weight);
  const Tensor winners = allocate("the winners", {pooling == ROWPOOL_POOLING_MAX ? count : 0, dim},
                                  ScalarType::Int, call.device);
  lookup.set_winners(winners);
  lookup.forward(weight, output);
  return {output, winners};
}

TensorPair embedding_bag_backward(const Tensor& gradient, const Tensor& ids,
                                  const OptionalTensor& offsets,
                                  const OptionalTensor& per_sample_weights, const Tensor& winners,
                                  int64_t rows, bool include_last_offset, int64_t pooling,
                                  int64_t padding_idx, bool scale_grad_by_freq, bool sparse) {
  const Call call(gradient.device());
  Embedding lookup(call, rows, gradient.size(-1), gradient.scalar_type(), ids);
  lookup.set_bags(offsets, include_last_offset, pooling);
  lookup.set_sample_weights(per_sample_weights);
  lookup.set_padding(padding_idx);
  lookup.set_winners(winners);
  return lookup.weight_gradient(gradient, scale_grad_by_freq, sparse);
}

Tensor sample_weights_backward(const Tensor& gradient, const Tensor& ids,
                               const OptionalTensor& offsets, const Tensor& per_sample_weights,
                               const Tensor& weight, bool include_last_offset,
                               int64_t padding_idx) {
  const Call call(weight.device());
  check_weight(weight);
  Embedding lookup(call, weight, ids);
  lookup.set_bags(offsets, include_last_offset, ROWPOOL_POOLING_SUM);
  lookup.set_sample_weights(per_sample_weights);
  lookup.set_padding(padding_idx);
  Tensor result = allocate_like("the gradient", per_sample_weights.sizes(), per_sample_weights);
  lookup.write_sample_weights_gradient(gradient, weight, result);
  return result;
}

void embedding_renorm(const Tensor& weight, const Tensor& ids, const OptionalTensor& offsets,
                      bool include_last_offset, int64_t vocab_start, int64_t vocab_stop,
                      double max_norm, double norm_type) {
  const Call call(weight.device());
  check_weight(weight);
  Embedding lookup(call, weight, ids);
  lookup.set_vocabulary(vocab_start, vocab_stop);
  if (offsets) lookup.set_bags(offsets, include_last_offset, ROWPOOL_POOLING_SUM);
  lookup.renorm(weight, max_norm, norm_type);
}

Tensor quantized_embedding(int64_t fault_record, bool poll, const Tensor& data, int64_t format,
                           int64_t dim, ScalarType output_dtype, const Tensor& ids,
                           int64_t vocab_start, int64_t vocab_stop, double scale) {
  const Call call(data.device(), fault_record, poll);
  const PackedRows rows(data, format, dim);
  Embedding lookup(call, rows, ids);
  lookup.set_vocabulary(vocab_start, vocab_stop);
  lookup.set_scale(scale);
  Tensor output = allocate("the output", shape_of_rows(ids, dim), output_dtype, call.device);
  lookup.forward(data, rows.embedding_stride(), output);
  return output;
}

Tensor quantized_embedding_bag(int64_t fault_record, bool poll, const Tensor& data, int64_t format,
                               int64_t dim, ScalarType output_dtype, const Tensor& ids,
                               const OptionalTensor& offsets,
                               const OptionalTensor& per_sample_weights, bool include_last_offset,
                               int64_t pooling, int64_t padding_idx) {
  const Call call(data.device(), fault_record, poll);
  const PackedRows rows(data, format, dim);
  Embedding lookup(call, rows, ids);
  lookup.set_bags(offsets, include_last_offset, pooling);
  lookup.set_sample_weights(per_sample_weights);
  lookup.set_padding(padding_idx);
  Tensor output = allocate("the output", {lookup.num_bags(), dim}, output_dtype, call.device);
  lookup.forward(data, rows.embedding_stride(), output);
  return output;
}

template <class Library>
void implement(Library& library) {
  implement_lookup(library, "embedding", TORCH_BOX(&embedding));
  implement_lookup(library, "embedding_bag", TORCH_BOX(&embedding_bag));
  implement_lookup(library, "quantized_embedding", TORCH_BOX(&quantized_embedding));
  implement_lookup(library, "quantized_embedding_bag", TORCH_BOX(&quantized_embedding_bag));
  library.impl("embedding_renorm", TORCH_BOX(&embedding_renorm));
  library.impl("_embedding_backward", TORCH_BOX(&embedding_backward));
  library.impl("_embedding_bag_backward", TORCH_BOX(&embedding_bag_backward));
  library.impl("_sample_weights_backward", TORCH_BOX(&sample_weights_backward));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rowpool, library) {
  define_lookup(library, "embedding",
                "Tensor weight, Tensor ids, int vocab_start=0, int vocab_stop=-1, float scale=1., "
                "ScalarType? output_dtype=None, int padding_idx=-1, "
                "bool scale_grad_by_freq=False, bool sparse=False) -> Tensor");
  define_lookup(library, "embedding_bag",
                "Tensor weight, Tensor ids, Tensor? offsets, Tensor? per_sample_weights, "
                "bool include_last_offset, int pooling, int padding_idx, bool scale_grad_by_freq, "
                "bool sparse) -> (Tensor, Tensor)");
  define_lookup(library, "quantized_embedding",
                "Tensor data, int format, int dim, ScalarType output_dtype, Tensor ids, "
                "int vocab_start=0, int vocab_stop=-1, float scale=1.) -> Tensor");
  define_lookup(library, "quantized_embedding_bag",
                "Tensor data, int format, int dim, ScalarType output_dtype, Tensor ids, "
                "Tensor? offsets, Tensor? per_sample_weights, bool include_last_offset, "
                "int pooling, int padding_idx) -> Tensor");
  library.def(
      "embedding_renorm(Tensor(a!) weight, Tensor ids, Tensor? offsets, bool include_last_offset, "
      "int vocab_start, int vocab_stop, float max_norm, float norm_type) -> ()");
  library.def(
      "_embedding_backward(Tensor gradient, Tensor ids, SymInt rows, ScalarType dtype, "
      "int vocab_start, int vocab_stop, float scale, int padding_idx, bool scale_grad_by_freq, "
      "bool sparse) -> (Tensor, Tensor)");
  library.def(
      "_embedding_bag_backward(Tensor gradient, Tensor ids, Tensor? offsets, "
      "Tensor? per_sample_weights, Tensor winners, SymInt rows, bool include_last_offset, "
      "int pooling, int padding_idx, bool scale_grad_by_freq, bool sparse) -> (Tensor, Tensor)");
  library.def(
      "_sample_weights_backward(Tensor gradient, Tensor ids, Tensor? offsets, "
      "Tensor per_sample_weights, Tensor weight, bool include_last_offset, int padding_idx) "
      "-> Tensor");
}

ROWPOOL_IMPLEMENT_ON_DEVICES(implement)

}  // namespace rowpool::binding

// embedding and embedding_bag. A padding_idx or vocab_stop of -1 means none.
#include <algorithm>
#include <optional>
#include <tuple>
#include <vector>

#include "lookups.h"
#include "packed_rows.h"

namespace rowpool::binding {
namespace {

using OptionalTensor = std::optional<Tensor>;
using TensorPair = std::tuple<Tensor, Tensor>;

// A tensor as rows of its last axis. It is copied unless they are unbroken and evenly spaced.
struct Rows {
  explicit Rows(const Tensor& given) : tensor(given) {
    if (given.is_contiguous()) return;
    const size_t last = given.dim() - 1;
    const auto found = strides_around(given, last);
    const int64_t columns = given.sizes()[last];
    if (found && (*found)[0] >= columns && ((*found)[1] == 1 || columns == 1)) {
      stride = (*found)[0];
    } else {
      tensor = contiguous(given);
    }
  }

  Tensor tensor;
  int64_t stride = 0;
};

// A rowpool_embedding, and all that it points to.
class Embedding {
 public:
  Embedding(const Call& call, int64_t rows, int64_t dim, ScalarType type, const Tensor& ids)
      : call_(call), weight_rows_(rows), type_(type), ids_(contiguous(ids)) {
    embedding_.rows = rows;
    embedding_.dim = dim;
    embedding_.dtype = table_dtype(type, "weight");
    embedding_.id_dtype = call.id_dtype(ids_, "input");
    embedding_.ids = ids_.const_data_ptr();
    embedding_.num_ids = ids_.numel();
  }
  Embedding(const Call& call, const Tensor& weight, const Tensor& ids)
      : Embedding(call, weight.size(0), weight.size(1), weight.scalar_type(), ids) {}
  Embedding(const Call& call, const PackedRows& rows, const Tensor& ids)
      : Embedding(call, rows.table.rows, rows.table.dim, ScalarType::Float, ids) {
    embedding_.dtype = rows.table.dtype;
    embedding_.float8 = rows.table.float8;
  }
  Embedding(const Embedding&) = delete;
  Embedding& operator=(const Embedding&) = delete;

  void set_vocabulary(int64_t start, int64_t stop) {
    if (stop < 0) return;
    require(start >= 0 && start <= stop && stop - start <= weight_rows_, "vocab_range is (", start,
            ", ", stop, "), but weight has ", weight_rows_, " rows");
    first_id_ = start;
    embedding_.first_id = &first_id_;
    embedding_.rows = stop - start;
  }

  // Another part of the vocabulary may hold the padding row.
  void set_padding(int64_t id) {
    padding_id_ = id;
    if (id >= first_id_ && id - first_id_ < embedding_.rows) embedding_.padding_id = &padding_id_;
  }

  void set_scale(double scale) {
    scale_ = scale;
    embedding_.scale = &scale_;
  }

  void set_bags(const OptionalTensor& offsets, bool include_last_offset, int64_t pooling) {
    embedding_.bags = &bags_;
    bags_.pooling = static_cast<rowpool_pooling>(pooling);
    expect(offsets ? ids_.dim() == 1 && offsets->dim() == 1 : ids_.dim() == 2,
           "input must be 1-D with 1-D offsets, or 2-D with none");
    if (!offsets) {
      bags_.count = ids_.size(0);
      return;
    }
    const Tensor& kept = offsets_.emplace(contiguous(*offsets));
    bags_.offset_dtype = call_.id_dtype(kept, "offsets");
    bags_.offsets = kept.const_data_ptr();
    bags_.num_offsets = kept.numel();
    bags_.count = bags_.num_offsets - (include_last_offset ? 1 : 0);
    expect(bags_.count >= 0, "offsets is empty, but include_last_offset needs at least one");
    if (bags_.num_offsets == 0) embedding_.num_ids = 0;  // No bag holds them.
  }

  void set_sample_weights(const OptionalTensor& weights) {
    if (!weights) return;
    call_.check_device(*weights, "per_sample_weights");
    const ScalarType wanted = type_ == ScalarType::Double ? type_ : ScalarType::Float;
    expect(weights->scalar_type() == wanted && weights->numel() == ids_.numel(),
           "per_sample_weights must hold one ", wanted, " for each id");
    bags_.weights = sample_weights_.emplace(contiguous(*weights)).const_data_ptr();
  }

  void set_winners(const Tensor& winners) {
    if (bags_.pooling != ROWPOOL_POOLING_MAX) return;
    check_buffer(winners, "winners", call_.device, ScalarType::Int);
    expect(winners.numel() == num_bags() * embedding_.dim, "winners has shape ", ShapeOf{winners});
    bags_.winners = static_cast<int32_t*>(winners.data_ptr());
  }

  [[nodiscard]] int64_t num_bags() const { return bags_.count; }

  void forward(const Tensor& weight, const Tensor& output) const {
    const Rows table(weight);
    forward(table.tensor, table.stride, output);
  }

  void forward(const Tensor& table, int64_t stride, const Tensor& output) const {
    auto args = sized<rowpool_embedding_forward_args>();
    args.output_dtype = table_dtype(output.scalar_type(), "output_dtype");
    if (embedding_.dim == 0) return;
    if (embedding_.bags != nullptr) args.workspace_bytes = query(ROWPOOL_EMBEDDING_FORWARD);
    const Scratch workspace("the workspace", args.workspace_bytes, call_.device);
    args.embedding = &embedding_;
    args.table = table.const_data_ptr();
    args.table_stride = stride;
    args.output = output.mutable_data_ptr();
    args.workspace = workspace.data();
    args.faults = call_.faults;
    check(rowpool_embedding_forward(call_.context, &args, call_.stream));
  }

  // The dense gradient and an empty tensor, or the sparse one's values and indices.
  [[nodiscard]] TensorPair weight_gradient(const Tensor& gradient, bool by_frequency,
                                           bool sparse) const {
    const int64_t dim = embedding_.dim;
    const bool has_rows = embedding_.rows > 0 && dim > 0;
    const int64_t entries = sparse && has_rows ? embedding_.num_ids : 0;
    const Tensor values =
        allocate("the gradient", {sparse ? entries : weight_rows_, dim}, type_, call_.device);
    const Tensor indices = allocate("its indices", {1, entries}, ScalarType::Long, call_.device);
    if (values.numel() == 0) return {values, indices};
    if (!sparse && embedding_.rows < weight_rows_) zero_from(values, embedding_.rows * dim);
    if (!has_rows) return {values, indices};

    const Rows rows(gradient);
    rowpool_embedding_backward_args args = backward_args(rows);
    args.scale_by_frequency = by_frequency ? 1 : 0;
    args.table_gradient = values.mutable_data_ptr();
    if (sparse) args.sparse_rows = indices.mutable_data_ptr<int64_t>();
    run_backward(call_, args);
    return {values, indices};
  }

  void write_sample_weights_gradient(const Tensor& gradient, const Tensor& weight,
                                     const Tensor& result) const {
    if (result.numel() == 0) return;
    if (embedding_.dim == 0 || embedding_.num_ids == 0) {
      zero_from(result, 0);
      return;
    }
    const Rows rows(gradient);
    const Rows table(weight);
    rowpool_embedding_backward_args args = backward_args(rows);
    args.weights_gradient = result.mutable_data_ptr();
    args.table = table.tensor.const_data_ptr();
    args.table_stride = table.stride;
    run_backward(call_, args);
  }

  void renorm(const Tensor& weight, double max_norm, double norm_type) const {
    if (embedding_.dim == 0) return;
    const Rows table(weight);
    auto args = sized<rowpool_embedding_renorm_args>();
    args.workspace_bytes = query(ROWPOOL_EMBEDDING_RENORM);
    const Scratch workspace("the workspace", args.workspace_bytes, call_.device);
    args.embedding = &embedding_;
    args.table = table.tensor.mutable_data_ptr();
    args.table_stride = table.stride;
    args.max_norm = max_norm;
    args.norm_type = norm_type;
    args.workspace = workspace.data();
    check(rowpool_embedding_renorm(call_.context, &args, call_.stream));
    if (table.tensor.get() != weight.get()) copy(table.tensor, weight);
  }

 private:
  static void zero_from(const Tensor& tensor, int64_t first) {
    const int64_t length = tensor.numel() - first;
    const int64_t stride = 1;
    AtenTensorHandle handle = nullptr;
    TORCH_ERROR_CODE_CHECK(
        aoti_torch__reinterpret_tensor(tensor.get(), 1, &length, &stride, first, &handle));
    const Tensor tail(handle);
    TORCH_ERROR_CODE_CHECK(aoti_torch_zero_(tail.get()));
  }

  [[nodiscard]] size_t query(rowpool_embedding_call call) const {
    size_t bytes = 0;
    check(rowpool_embedding_query_workspace(call_.context, &embedding_, call, &bytes));
    return bytes;
  }

  [[nodiscard]] rowpool_embedding_backward_args backward_args(const Rows& gradient) const {
    const int64_t rows = embedding_.bags == nullptr ? embedding_.num_ids : bags_.count;
    call_.check_device(gradient.tensor, "gradient");
    expect(gradient.tensor.numel() == rows * embedding_.dim &&
               gradient.tensor.size(-1) == embedding_.dim,
           "gradient has shape ", ShapeOf{gradient.tensor}, "; it must have ", rows, " rows of ",
           embedding_.dim);
    auto args = sized<rowpool_embedding_backward_args>();
    args.embedding = &embedding_;
    args.gradient = gradient.tensor.const_data_ptr();
    args.gradient_stride = gradient.stride;
    args.gradient_dtype = table_dtype(gradient.tensor.scalar_type(), "gradient");
    return args;
  }

  const Call& call_;
  int64_t weight_rows_;
  ScalarType type_;
  Tensor ids_;
  OptionalTensor offsets_;
  OptionalTensor sample_weights_;
  int64_t first_id_ = 0;
  int64_t padding_id_ = -1;
  double scale_ = 1;
  rowpool_bags bags_ = sized<rowpool_bags>();
  rowpool_embedding embedding_ = sized<rowpool_embedding>();
};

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
    const rowpool_selection selection = source.into(output);
    call.select(&selection, 1);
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

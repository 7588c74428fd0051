#include "embedding.h"

namespace rowpool::binding {
namespace {

void zero_from(const Tensor& tensor, int64_t first) {
  const int64_t length = tensor.numel() - first;
  const int64_t stride = 1;
  AtenTensorHandle handle = nullptr;
  TORCH_ERROR_CODE_CHECK(
      aoti_torch__reinterpret_tensor(tensor.get(), 1, &length, &stride, first, &handle));
  const Tensor tail(handle);
  TORCH_ERROR_CODE_CHECK(aoti_torch_zero_(tail.get()));
}

}  // namespace

// A tensor as rows of its last axis. It is copied unless they are unbroken and evenly spaced.
struct Embedding::Rows {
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

Embedding::Embedding(const Call& call, int64_t rows, int64_t dim, ScalarType type,
                     const Tensor& ids)
    : call_(call), weight_rows_(rows), type_(type), ids_(contiguous(check_id_count(ids, "input"))) {
  embedding_.rows = rows;
  embedding_.dim = dim;
  embedding_.dtype = table_dtype(type, "weight");
  embedding_.id_dtype = call.id_dtype(ids_, "input");
  embedding_.ids = ids_.const_data_ptr();
  embedding_.num_ids = ids_.numel();
}

Embedding::Embedding(const Call& call, const Tensor& weight, const Tensor& ids)
    : Embedding(call, weight.size(0), weight.size(1), weight.scalar_type(), ids) {}

Embedding::Embedding(const Call& call, const PackedRows& rows, const Tensor& ids)
    : Embedding(call, rows.table.rows, rows.table.dim, ScalarType::Float, ids) {
  embedding_.dtype = rows.table.dtype;
  embedding_.float8 = rows.table.float8;
}

void Embedding::set_vocabulary(int64_t start, int64_t stop) {
  if (stop < 0) return;
  require(start >= 0 && start <= stop && stop - start <= weight_rows_, "vocab_range is (", start,
          ", ", stop, "), but weight has ", weight_rows_, " rows");
  first_id_ = start;
  embedding_.first_id = &first_id_;
  embedding_.rows = stop - start;
}

void Embedding::set_padding(int64_t id) {
  padding_id_ = id;
  if (id >= first_id_ && id - first_id_ < embedding_.rows) embedding_.padding_id = &padding_id_;
}

void Embedding::set_scale(double scale) {
  scale_ = scale;
  embedding_.scale = &scale_;
}

void Embedding::set_bags(const OptionalTensor& offsets, bool include_last_offset, int64_t pooling) {
  embedding_.bags = &bags_;
  bags_.pooling = as_int32(pooling, "pooling");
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

void Embedding::set_sample_weights(const OptionalTensor& weights) {
  if (!weights) return;
  call_.check_device(*weights, "per_sample_weights");
  const ScalarType wanted = type_ == ScalarType::Double ? type_ : ScalarType::Float;
  expect(weights->scalar_type() == wanted && weights->numel() == ids_.numel(),
         "per_sample_weights must hold one ", wanted, " for each id");
  bags_.weights = sample_weights_.emplace(contiguous(*weights)).const_data_ptr();
}

void Embedding::set_winners(const Tensor& winners) {
  if (bags_.pooling != ROWPOOL_POOLING_MAX) return;
  check_buffer(winners, "winners", call_.device, ScalarType::Int);
  expect(winners.numel() == num_bags() * embedding_.dim, "winners has shape ", ShapeOf{winners});
  bags_.winners = static_cast<int32_t*>(winners.data_ptr());
}

void Embedding::forward(const Tensor& weight, const Tensor& output) const {
  const Rows table(weight);
  forward(table.tensor, table.stride, output);
}

void Embedding::forward(const Tensor& table, int64_t stride, const Tensor& output) const {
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

TensorPair Embedding::weight_gradient(const Tensor& gradient, bool by_frequency,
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
  call_.backward(args);
  return {values, indices};
}

void Embedding::write_sample_weights_gradient(const Tensor& gradient, const Tensor& weight,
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
  call_.backward(args);
}

void Embedding::renorm(const Tensor& weight, double max_norm, double norm_type) const {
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

size_t Embedding::query(rowpool_embedding_call call) const {
  size_t bytes = 0;
  check(rowpool_embedding_query_workspace(call_.context, &embedding_, call, &bytes));
  return bytes;
}

rowpool_embedding_backward_args Embedding::backward_args(const Rows& gradient) const {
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

}  // namespace rowpool::binding

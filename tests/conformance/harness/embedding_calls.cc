#include "conformance/harness/embedding_calls.h"

namespace conformance {
namespace {

int64_t count_offsets(const Embedding& problem, const Batch& batch) {
  const OffsetForm form = problem.options.offset_form;
  if (!problem.has_bags() || form == OffsetForm::kEqualBags) return 0;
  return batch.num_bags() + (form == OffsetForm::kWithLast ? 1 : 0);
}

void reset(const Buffer& buffer) { buffer.write(Bytes(buffer.size(), Buffer::kSentinel)); }

}  // namespace

EmbeddingCalls::EmbeddingCalls(const Device& device, const Embedding& problem,
                               const Batch& contents, const Layout& layout)
    : queue(Queue::shared(device)),
      problem(problem),
      layout(layout),
      table(device,
            {problem.options.layers() * problem.table.rows, problem.table.dim, problem.table.dtype},
            layout.storage_shift, layout.table_gap, layout.is_huge),
      output(device, {problem.output_rows(contents), problem.table.dim, layout.output_dtype},
             layout.matrix_shift, layout.matrix_gap, layout.is_huge),
      gradient(device, {output.rows, output.columns, layout.gradient_dtype}, layout.matrix_shift,
               layout.matrix_gap, layout.is_huge),
      dense_gradient(device, {table.rows, output.columns, table.dtype}, layout.storage_shift, 0,
                     layout.is_huge),
      sparse_gradient(device,
                      {problem.options.outer ? 0 : contents.num_ids(), output.columns, table.dtype},
                      layout.storage_shift, 0, layout.is_huge),
      weights(device,
              {static_cast<int64_t>(contents.weights.size()), 1, scalar_type_of(table.dtype)},
              layout.batch_shift, 0, /*is_huge=*/false),
      weights_gradient(device, {weights.rows, 1, weights.dtype}, layout.batch_shift, 0,
                       /*is_huge=*/false) {
  const auto make_array = [&](int64_t count, rowpool_dtype dtype) {
    return Buffer(device, count * bytes_of(dtype), layout.batch_shift * bytes_of(dtype));
  };
  const int64_t num_offsets = count_offsets(problem, contents);
  const bool is_max = problem.pooling == ROWPOOL_POOLING_MAX;
  ids = make_array(contents.num_ids(), layout.id_dtype);
  offsets = make_array(num_offsets, layout.offset_dtype);
  winners = make_array(is_max ? output.rows * output.columns : 0, ROWPOOL_INT32);
  sparse_rows = make_array(sparse_gradient.rows, ROWPOOL_INT64);
  bags = {sizeof(bags),   problem.pooling, layout.offset_dtype,   contents.num_bags(),
          offsets.data(), num_offsets,     weights.buffer.data(), winners.data<int32_t>()};
  const EmbeddingOptions& options = this->problem.options;
  embedding = {sizeof(embedding),
               problem.table.rows,
               problem.table.dim,
               table.dtype,
               layout.id_dtype,
               ids.data(),
               contents.num_ids(),
               problem.has_bags() ? &bags : nullptr,
               pointer_to(options.padding_id),
               pointer_to(options.first_id),
               pointer_to(options.scale),
               pointer_to(options.outer),
               problem.table.float8,
               0};
  make_args();
  load(contents);
}

void EmbeddingCalls::make_args() {
  const auto make_workspace = [&](rowpool_embedding_call call) {
    size_t bytes = 0;
    require_ok(rowpool_embedding_query_workspace(queue.context.get(), &embedding, call, &bytes));
    return make_garbage(queue.device, bytes);
  };
  forward_workspace = make_workspace(ROWPOOL_EMBEDDING_FORWARD);
  if (!is_quantized(table.dtype)) {
    backward_workspace = make_workspace(ROWPOOL_EMBEDDING_BACKWARD);
    renorm_workspace = make_workspace(ROWPOOL_EMBEDDING_RENORM);
  }
  forward_args = {sizeof(forward_args),
                  &embedding,
                  table.buffer.data(),
                  table.stride_or_zero(),
                  output.buffer.data(),
                  output.stride_or_zero(),
                  output.dtype,
                  forward_workspace.data(),
                  forward_workspace.size(),
                  queue.faults.get()};
  // Only the weights' gradient needs the table.
  backward_args = {sizeof(backward_args),
                   &embedding,
                   gradient.buffer.data(),
                   gradient.stride_or_zero(),
                   gradient.dtype,
                   problem.options.by_frequency ? 1 : 0,
                   dense_gradient.buffer.data(),
                   nullptr,
                   weights_gradient.buffer.data(),
                   weights.rows == 0 ? nullptr : table.buffer.data(),
                   table.stride_or_zero(),
                   backward_workspace.data(),
                   backward_workspace.size()};
  renorm_args = {sizeof(renorm_args),
                 &embedding,
                 table.buffer.data(),
                 table.stride_or_zero(),
                 1,
                 2,
                 renorm_workspace.data(),
                 renorm_workspace.size()};
}

Bytes EmbeddingCalls::encode_offsets(const Batch& contents) const {
  return encode_integers(layout.offset_dtype,
                         {contents.offsets.begin(), contents.offsets.begin() + bags.num_offsets});
}

void EmbeddingCalls::load(const Batch& contents) const {
  ids.write(encode_integers(layout.id_dtype, contents.ids));
  offsets.write(encode_offsets(contents));
  weights.write(contents.weights);
  if (!contents.gradient.empty()) gradient.write(contents.gradient);
  if (layout.is_huge) return;
  for (const Buffer* result : {&output.buffer, &dense_gradient.buffer, &sparse_gradient.buffer,
                               &weights_gradient.buffer, &winners, &sparse_rows}) {
    reset(*result);
  }
}

bool EmbeddingCalls::still_holds(const Batch& contents) const {
  return ids.read() == encode_integers(layout.id_dtype, contents.ids) &&
         offsets.read() == encode_offsets(contents) &&
         weights.buffer.read() == encode(weights.dtype, contents.weights) &&
         (contents.gradient.empty() ||
          encode(gradient.dtype, gradient.read()) == encode(gradient.dtype, contents.gradient));
}

Rows EmbeddingCalls::read_rows() const { return decode_rows(problem.table, table.read_stored()); }

rowpool_status EmbeddingCalls::forward() const {
  return noted(rowpool_embedding_forward(queue.context.get(), &forward_args, queue.stream.get()));
}

rowpool_status EmbeddingCalls::run(const rowpool_embedding_backward_args& args) const {
  return noted(rowpool_embedding_backward(queue.context.get(), &args, queue.stream.get()));
}

rowpool_status EmbeddingCalls::backward() const { return run(backward_args); }

rowpool_status EmbeddingCalls::backward_sparse() const {
  rowpool_embedding_backward_args args = backward_args;
  args.table_gradient = sparse_gradient.buffer.data();
  args.sparse_rows = sparse_rows.data<int64_t>();
  args.weights_gradient = nullptr;
  args.table = nullptr;
  return run(args);
}

rowpool_status EmbeddingCalls::backward_weights() const {
  rowpool_embedding_backward_args args = backward_args;
  args.table_gradient = nullptr;
  return run(args);
}

rowpool_status EmbeddingCalls::renorm(double max_norm, double norm_type) {
  renorm_args.max_norm = max_norm;
  renorm_args.norm_type = norm_type;
  return noted(rowpool_embedding_renorm(queue.context.get(), &renorm_args, queue.stream.get()));
}

}  // namespace conformance

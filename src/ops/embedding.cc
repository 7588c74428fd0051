#include "ops/embedding.h"

#include <algorithm>
#include <memory>

#include "core/arena.h"
#include "ops/embedding_checks.h"

namespace rowpool {
namespace {

constexpr rowpool_operator kOperator = ROWPOOL_OPERATOR_EMBEDDING;

// An embedding's table kernels, and one call's workspace.
class TableCall {
 public:
  TableCall(const Device& device, const Embedding& embedding, rowpool_embedding_call call,
            void* workspace)
      : layout_(embedding.layout()),
        kernels_(device.make_table_kernels(layout_)),
        batch_(embedding.batch),
        arena_(workspace) {
    if (call != ROWPOOL_EMBEDDING_FORWARD) embedding.refuse_if_quantized("backward or renorm");
    if (call == ROWPOOL_EMBEDDING_RENORM) batch_.rule.padding_row = kNoRow;
    if (embedding.pooling == Pooling::kMean && batch_.rule.padding_row != kNoRow) {
      padding_counts_ = arena_.take<uint32_t>(batch_.num_bags);
      batch_.padding_counts = padding_counts_;
    }
    if (call == ROWPOOL_EMBEDDING_FORWARD) {
      scratch_ = take(kernels_->forward_workspace_bytes(batch_, /*int8_output=*/false));
      return;
    }
    const PlanBytes bytes = kernels_->plan_bytes(batch_.num_ids);
    const bool updates = call == ROWPOOL_EMBEDDING_BACKWARD;
    plan_ = take(bytes.plan);
    scratch_ = take(std::max(bytes.workspace,
                             updates ? kernels_->update_workspace_bytes(1, batch_.num_ids) : 0));
  }

  [[nodiscard]] size_t workspace_bytes() const { return arena_.used(); }

  void pool(const std::byte* table, const Matrix<std::byte>& output, FaultRecord* faults,
            void* stream) const {
    count_padding(stream);
    kernels_->forward({batch_, table, output, scratch_, faults, kOperator}, stream);
  }

  void write_gradient(const Matrix<const std::byte>& gradient, void* table_gradient,
                      const GradientOutput& options, void* stream) const {
    plan(stream);
    count_padding(stream);
    kernels_->update({{{batch_, plan_, gradient}},
                      batch_.num_ids,
                      {},
                      static_cast<std::byte*>(table_gradient),
                      scratch_,
                      options,
                      nullptr},
                     stream);
  }

  void renorm(void* table, const NormLimit& limit, void* stream) const {
    plan(stream);
    kernels_->renorm({batch_, plan_, static_cast<std::byte*>(table), limit}, stream);
  }

 private:
  std::byte* take(size_t bytes) { return arena_.take<std::byte>(static_cast<int64_t>(bytes)); }

  void plan(void* stream) const {
    kernels_->plan({batch_, plan_, scratch_, nullptr, kOperator}, stream);
  }

  void count_padding(void* stream) const {
    if (padding_counts_ != nullptr) kernels_->count_padding(batch_, padding_counts_, stream);
  }

  TableLayout layout_;
  std::unique_ptr<TableKernels> kernels_;
  Batch batch_;
  Arena arena_;
  uint32_t* padding_counts_ = nullptr;
  void* plan_ = nullptr;
  void* scratch_ = nullptr;
};

void gather_rows(const Device& device, const Embedding& embedding, const std::byte* data,
                 const Matrix<std::byte>& output, FaultRecord* faults, void* stream) {
  const Table& table = embedding.table;
  const Batch& batch = embedding.batch;
  const int64_t output_stride = output.stride * element_bytes(output.type);
  const Selection selection{
      data,
      output.data,
      batch.ids,
      /*id_stride=*/1,
      embedding.layers,
      table.dim,
      table.rows,
      batch.num_ids,
      element_bytes(table.type),
      {table.row_offset(table.rows), table.stride, element_bytes(table.type)},
      {batch.num_ids * output_stride, output_stride, element_bytes(output.type)}};
  GatherProblem problem{&selection, 1, batch.rule, std::nullopt, faults, kOperator};
  problem.rule.padding_row = kNoRow;  // It reads like any other row.
  if (output.type != table.type || embedding.scale != 1) {
    problem.conversion = {table.type, output.type, embedding.scale};
  }
  device.gather(problem, stream);
}

void decode_rows(const Device& device, const Embedding& embedding, const std::byte* data,
                 const Matrix<std::byte>& output, FaultRecord* faults, void* stream) {
  if (embedding.batch.num_ids == 0) return;
  ForwardProblem problem{embedding.batch, data, output, nullptr, faults, kOperator};
  problem.batch.rule.padding_row = kNoRow;
  problem.scale = static_cast<float>(embedding.scale);
  const TableLayout layout = embedding.layout();
  device.make_table_kernels(layout)->forward(problem, stream);
}

}  // namespace

size_t embedding_workspace_bytes(const Device& device, const rowpool_embedding* embedding,
                                 rowpool_embedding_call call) {
  require(call >= ROWPOOL_EMBEDDING_FORWARD && call <= ROWPOOL_EMBEDDING_RENORM, "call is ", call,
          "; it must be forward, backward or renorm");
  const Embedding checked(embedding);
  if (call == ROWPOOL_EMBEDDING_FORWARD && !checked.has_bags()) return 0;
  return TableCall(device, checked, call, nullptr).workspace_bytes();
}

void embedding_forward(const Device& device, const rowpool_embedding_forward_args& args,
                       FaultRecord* faults, void* stream) {
  Embedding embedding(args.embedding);
  const auto* data = static_cast<const std::byte*>(args.table);
  const Region table = embedding.check_table(data, args.table_stride);
  Matrix<std::byte> output{static_cast<std::byte*>(args.output), args.output_stride,
                           embedding.check_output_type(args.output_dtype, "output_dtype")};
  const Region written = embedding.check_output("output", output);
  if (!embedding.has_bags()) {
    check_disjoint({written}, {table, embedding.check_ids()});
    const auto look_up = embedding.table.coding.is_set() ? decode_rows : gather_rows;
    look_up(device, embedding, data, output, faults, stream);
    return;
  }
  const TableCall call(device, embedding, ROWPOOL_EMBEDDING_FORWARD, args.workspace);
  check_disjoint(
      {written, embedding.check_winners(), check_workspace(args, call.workspace_bytes())},
      {table, embedding.check_ids(), embedding.check_offsets(), embedding.check_weights()});
  call.pool(data, output, faults, stream);
}

void embedding_backward(const Device& device, const rowpool_embedding_backward_args& args,
                        void* stream) {
  const Embedding embedding(args.embedding);
  const Batch& batch = embedding.batch;
  const FloatType type = embedding.table.type;
  const bool for_table = args.table_gradient != nullptr;
  const bool for_weights = args.weights_gradient != nullptr;
  const bool sparse = args.sparse_rows != nullptr;
  require(!sparse || for_table, "sparse_rows is set, but table_gradient is NULL");
  require(!sparse || embedding.layers == 1, "sparse_rows is set, but outer is ", embedding.layers);
  require(!for_weights || batch.weights != nullptr, "weights_gradient is set, but weights is NULL");
  require(embedding.pooling != Pooling::kMax || batch.winners != nullptr || batch.num_bags == 0,
          "winners is NULL; the backward of max pooling needs what forward wrote there");

  Matrix<const std::byte> gradient{
      static_cast<const std::byte*>(args.gradient), args.gradient_stride,
      embedding.check_output_type(args.gradient_dtype, "gradient_dtype")};
  // The table may have gaps between its rows; its gradient has none.
  Embedding stored = embedding;
  const Region table = for_weights ? stored.check_table(args.table, args.table_stride) : Region{};
  const int64_t rows = sparse ? batch.num_ids : embedding.layers * embedding.table.rows;
  const TableCall call(device, embedding, ROWPOOL_EMBEDDING_BACKWARD, args.workspace);
  check_disjoint(
      {check_array("table_gradient", args.table_gradient,
                   for_table ? rows * embedding.table.dim : 0, element_bytes(type)),
       check_array("sparse_rows", args.sparse_rows, sparse ? batch.num_ids : 0, sizeof(int64_t)),
       check_array("weights_gradient", args.weights_gradient, for_weights ? batch.num_ids : 0,
                   scalar_bytes(type)),
       for_table ? check_workspace(args, call.workspace_bytes()) : Region{}},
      {embedding.check_output("gradient", gradient), table, embedding.check_ids(),
       embedding.check_offsets(), embedding.check_weights(), embedding.check_winners()});

  if (for_table) {
    call.write_gradient(gradient, args.table_gradient,
                        {embedding.scale, args.scale_by_frequency != 0, args.sparse_rows}, stream);
  }
  if (for_weights) {
    const TableLayout layout = stored.layout();
    device.make_table_kernels(layout)->weight_gradients(
        {batch, static_cast<const std::byte*>(args.table), gradient, args.weights_gradient},
        stream);
  }
}

void embedding_renorm(const Device& device, const rowpool_embedding_renorm_args& args,
                      void* stream) {
  Embedding embedding(args.embedding);
  require(embedding.layers == 1, "outer is ", embedding.layers, "; a renorm takes one table");
  require(args.max_norm >= 0, "max_norm is ", args.max_norm, "; it must be at least 0");
  require(args.norm_type >= 0, "norm_type is ", args.norm_type, "; it must be at least 0");
  const Region table = embedding.check_table(args.table, args.table_stride);
  const TableCall call(device, embedding, ROWPOOL_EMBEDDING_RENORM, args.workspace);
  check_disjoint({table, check_workspace(args, call.workspace_bytes())},
                 {embedding.check_ids(), embedding.check_offsets()});
  call.renorm(args.table, {args.max_norm, args.norm_type}, stream);
}

}  // namespace rowpool

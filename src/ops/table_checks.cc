#include "ops/table_checks.h"

#include <cmath>

#include "core/optimizers.h"
#include "ops/arguments.h"

namespace rowpool {
namespace {

struct CheckedBatch {
  Batch batch;
  Region ids, offsets, weights;
};

CheckedBatch check_batch(const TableLayout& layout, const rowpool_batch* pointer) {
  const rowpool_batch given = read_struct(pointer, "batch");
  Batch batch = check_batch_sizes(layout, given);
  batch.ids = check_index_array(given.ids, given.id_dtype, "id_dtype");
  batch.offsets = check_index_array(given.offsets, given.offset_dtype, "offset_dtype");
  batch.weights = given.weights;
  batch.repairs = layout.repairs;
  require(batch.weights == nullptr || layout.pooling != Pooling::kNone,
          "weights are set, but the pooling is none");
  return {batch, check_array("ids", given.ids, batch.num_ids, batch.ids.bytes_each()),
          check_array("offsets", given.offsets, batch.num_offsets, batch.offsets.bytes_each()),
          check_array("weights", given.weights, given.weights == nullptr ? 0 : batch.num_ids,
                      sizeof(float))};
}

// An output, or its gradient.
template <class Byte>
Region check_output(const char* name, const TableLayout& layout, const Batch& batch,
                    Matrix<Byte>& matrix, bool is_int8 = false) {
  const int64_t rows = layout.pooling == Pooling::kNone ? batch.num_ids : batch.batch_size;
  return check_matrix(name, matrix.data, is_int8 ? 1 : element_bytes(matrix.type), rows,
                      is_int8 ? layout.int8_output_columns() : layout.output_columns,
                      matrix.stride);
}

void check_trainable(const TableLayout& layout) {
  if (layout.only_serves()) {
    fail(ROWPOOL_UNSUPPORTED,
         "tables with quantized rows, a remapping or repairs serve forward only");
  }
}

// Returns the optimizer's state.
Region check_optimizer(const TableLayout& layout, const rowpool_optimizer& optimizer) {
  size_t state_bytes = 0;
  const bool known = visit_optimizer(optimizer.kind, [&](auto tag) {
    if (decltype(tag)::Type::kHasRowState) state_bytes = layout.total_rows * sizeof(float);
  });
  require(known, "optimizer.kind is ", optimizer.kind, ", which names no optimizer");
  require(optimizer.rounding == ROWPOOL_ROUNDING_STOCHASTIC ||
              optimizer.rounding == ROWPOOL_ROUNDING_NEAREST,
          "rounding is ", optimizer.rounding, "; it must be stochastic or nearest");
  require(std::isfinite(optimizer.epsilon) && optimizer.epsilon >= 0, "epsilon is ",
          optimizer.epsilon, "; it must be finite and at least 0");
  return check_buffer("row_state", optimizer.row_state, optimizer.row_state_bytes, state_bytes,
                      sizeof(float));
}

template <class T>
Region check_scalar(const char* name, const T* value) {
  return check_region(name, value, sizeof(T), sizeof(T));
}

}  // namespace

Region check_storage(const TableLayout& layout, const void* data, size_t bytes) {
  return check_buffer("storage", data, bytes, layout.storage_bytes, layout.storage_alignment);
}

Region check_remapping(const TableLayout& layout, const int32_t* data, size_t bytes) {
  return check_buffer("remapping", data, bytes, layout.remapping_size * sizeof(*data),
                      sizeof(*data));
}

Batch check_batch_sizes(const TableLayout& layout, const rowpool_batch& batch) {
  Batch sizes{};
  sizes.num_ids = check_size(batch.num_ids, "num_ids");
  sizes.batch_size = check_size(batch.batch_size, "batch_size");
  sizes.num_bags = check_size(batch.batch_size * static_cast<int64_t>(layout.features.size()),
                              "features times batch_size");
  sizes.num_offsets = sizes.num_bags + 1;
  return sizes;
}

ForwardProblem check_forward(const TableLayout& layout, const TableKernels& kernels,
                             const rowpool_forward_args& args) {
  auto [batch, ids, offsets, weights] = check_batch(layout, args.batch);
  batch.remapping = args.remapping;
  const bool is_int8 = args.output_dtype == ROWPOOL_INT8_BACK;
  Matrix<std::byte> output{
      static_cast<std::byte*>(args.output), args.output_stride,
      is_int8 ? FloatType::kFloat32 : check_float_type(args.output_dtype, "output_dtype")};
  check_disjoint({check_output("output", layout, batch, output, is_int8),
                  check_buffer("workspace", args.workspace, args.workspace_bytes,
                               kernels.forward_workspace_bytes(batch, is_int8), kScratchAlignment)},
                 {check_storage(layout, args.storage, args.storage_bytes), ids, offsets, weights,
                  check_remapping(layout, args.remapping, args.remapping_bytes)});
  return {batch,   static_cast<const std::byte*>(args.storage),
          output,  args.workspace,
          nullptr, ROWPOOL_OPERATOR_TABLES_FORWARD,
          is_int8};
}

PlanProblem check_plan(const TableLayout& layout, const TableKernels& kernels,
                       const rowpool_plan_args& args) {
  check_trainable(layout);
  const auto [batch, ids, offsets, weights] = check_batch(layout, args.batch);
  const PlanBytes needed = kernels.plan_bytes(batch.num_ids);
  check_disjoint({check_buffer("plan", args.plan, args.plan_bytes, needed.plan, kScratchAlignment),
                  check_buffer("workspace", args.workspace, args.workspace_bytes, needed.workspace,
                               kScratchAlignment)},
                 {ids, offsets, weights});
  return {batch, args.plan, args.workspace, nullptr, ROWPOOL_OPERATOR_TABLES_PLAN};
}

UpdateProblem check_update(const TableLayout& layout, const TableKernels& kernels,
                           const rowpool_update_args& args) {
  check_trainable(layout);
  UpdateProblem problem{{},
                        0,
                        read_struct(args.optimizer, "optimizer"),
                        static_cast<std::byte*>(args.storage),
                        args.workspace,
                        std::nullopt,
                        nullptr};
  check_count(args.num_pieces, 1, ROWPOOL_MAX_COUNT, "num_pieces");
  // The workspace depends on all the pieces, and each piece must stay clear of it.
  for (int64_t index = 0; index < args.num_pieces; ++index) {
    const rowpool_batch batch =
        read_struct(read_struct(args.pieces, "pieces", index).batch, "batch");
    const int64_t total = int64_t{problem.num_ids} + check_batch_sizes(layout, batch).num_ids;
    problem.num_ids =
        static_cast<int32_t>(check_count(total, 0, ROWPOOL_MAX_COUNT, "the pieces' num_ids"));
  }
  const std::initializer_list<Region> written = {
      check_storage(layout, args.storage, args.storage_bytes),
      check_optimizer(layout, problem.optimizer), check_scalar("step", problem.optimizer.step),
      check_buffer("workspace", args.workspace, args.workspace_bytes,
                   kernels.update_workspace_bytes(args.num_pieces, problem.num_ids),
                   kScratchAlignment)};
  check_disjoint(written, {check_scalar("learning_rate", problem.optimizer.learning_rate),
                           check_scalar("seed", problem.optimizer.seed)});

  for (int64_t index = 0; index < args.num_pieces; ++index) {
    const rowpool_update_piece piece = read_struct(args.pieces, "pieces", index);
    const auto [batch, ids, offsets, weights] = check_batch(layout, piece.batch);
    Matrix<const std::byte> gradient{static_cast<const std::byte*>(piece.gradient),
                                     piece.gradient_stride,
                                     check_float_type(piece.gradient_dtype, "gradient_dtype")};
    const FloatType first_type = index == 0 ? gradient.type : problem.pieces[0].gradient.type;
    require(gradient.type == first_type, "pieces[", index, "].gradient_dtype is ",
            name_of(gradient.type), ", but the first piece's is ", name_of(first_type));
    const size_t plan_bytes = kernels.plan_bytes(batch.num_ids).plan;
    check_disjoint(
        written, {check_buffer("plan", piece.plan, piece.plan_bytes, plan_bytes, kScratchAlignment),
                  check_output("gradient", layout, batch, gradient), ids, offsets, weights});
    problem.pieces.push_back({batch, piece.plan, gradient});
  }
  return problem;
}

}  // namespace rowpool

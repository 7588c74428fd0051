#include "ops/table_checks.h"

#include "ops/arguments.h"
#include "ops/host_tables.h"
#include "ops/optimizer_checks.h"

namespace rowpool {
namespace {

struct CheckedBatch {
  Batch batch;
  Region ids, offsets, weights, first_bags, output_offsets;

  void keep_clear_of(std::initializer_list<Region> written) const {
    check_disjoint(written, {ids, offsets, weights, first_bags, output_offsets});
  }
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
  const Blocks& blocks = batch.blocks;
  return {batch,
          check_indices("ids", batch.ids, batch.num_ids),
          check_indices("offsets", batch.offsets, batch.num_offsets),
          check_array("weights", given.weights, given.weights == nullptr ? 0 : batch.num_ids,
                      sizeof(float)),
          check_array("first_bags", blocks.first_bags, batch.has_blocks() ? blocks.count + 1 : 0,
                      sizeof(int64_t)),
          check_array("output_offsets", blocks.output_offsets, blocks.count, sizeof(int64_t))};
}

// An output, or its gradient.
template <class Byte>
Region check_output(const char* name, const TableLayout& layout, const Batch& batch,
                    Matrix<Byte>& matrix, bool is_int8 = false) {
  if (is_int8 &&
      (batch.has_blocks() || (layout.pooling == Pooling::kNone && layout.has_mixed_dims))) {
    fail(ROWPOOL_UNSUPPORTED, "an int8 output needs one batch size, and without pooling one dim");
  }
  if (batch.has_blocks()) {
    require(matrix.stride == 0, name, "_stride is ", matrix.stride, "; with blocks it must be 0");
    return check_array(name, matrix.data, batch.blocks.output_size, element_bytes(matrix.type));
  }
  const int64_t rows = layout.pooling == Pooling::kNone ? batch.num_ids : batch.batch_size;
  return check_matrix(name, matrix.data, is_int8 ? 1 : element_bytes(matrix.type), rows,
                      is_int8 ? layout.int8_output_columns() : layout.output_columns,
                      matrix.stride);
}

void check_trainable(const TableLayout& layout) {
  if (layout.only_serves()) {
    fail(ROWPOOL_UNSUPPORTED, "tables with quantized rows or a remapping serve forward only");
  }
}

struct CheckedPiece {
  UpdatePiece piece;
  CheckedBatch batch;
  Region gradient;
};

CheckedPiece check_piece(const TableLayout& layout, const rowpool_update_piece& piece) {
  const CheckedBatch batch = check_batch(layout, piece.batch);
  Matrix<const std::byte> gradient{static_cast<const std::byte*>(piece.gradient),
                                   piece.gradient_stride,
                                   check_float_type(piece.gradient_dtype, "gradient_dtype")};
  const Region region = check_output("gradient", layout, batch.batch, gradient);
  return {{batch.batch, piece.plan, gradient}, batch, region};
}

// What an update and a gradient share, but for the pieces, which must stay clear of the rest.
template <class Args>
UpdateProblem begin_problem(const TableLayout& layout, const Args& args, void* storage) {
  check_trainable(layout);
  check_count(args.num_pieces, 1, ROWPOOL_MAX_COUNT, "num_pieces");
  int64_t num_ids = 0;
  for (int64_t index = 0; index < args.num_pieces; ++index) {
    const rowpool_batch batch =
        read_struct(read_struct(args.pieces, "pieces", index).batch, "batch");
    num_ids = check_size(num_ids + check_batch_sizes(layout, batch).num_ids, "the pieces' num_ids");
  }
  return {{},
          static_cast<int32_t>(num_ids),
          {},
          static_cast<std::byte*>(storage),
          args.workspace,
          std::nullopt,
          nullptr,
          check_setting(args.max_gradient, "max_gradient")};
}

template <class Args>
Region check_update_workspace(const TableKernels& kernels, const Args& args, int32_t num_ids) {
  return check_workspace(args, kernels.update_workspace_bytes(args.num_pieces, num_ids));
}

template <class Args>
std::vector<UpdatePiece> check_pieces(const TableLayout& layout, const TableKernels& kernels,
                                      const Args& args, std::initializer_list<Region> written) {
  std::vector<UpdatePiece> pieces;
  for (int64_t index = 0; index < args.num_pieces; ++index) {
    const rowpool_update_piece given = read_struct(args.pieces, "pieces", index);
    const auto [piece, batch, gradient] = check_piece(layout, given);
    pieces.push_back(piece);
    require(piece.gradient.type == pieces[0].gradient.type, "pieces[", index,
            "].gradient_dtype is ", name_of(piece.gradient.type), ", but the first piece's is ",
            name_of(pieces[0].gradient.type));
    const size_t plan_bytes = kernels.plan_bytes(piece.batch.num_ids).plan;
    check_disjoint(
        written, {check_buffer("plan", given.plan, given.plan_bytes, plan_bytes, kScratchAlignment),
                  gradient});
    batch.keep_clear_of(written);
  }
  return pieces;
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
  const auto features = static_cast<int64_t>(layout.features.size());
  sizes.num_bags = check_size(batch.batch_size * features, "features times batch_size");
  if (batch.blocks != nullptr) {
    const rowpool_blocks blocks = read_struct(batch.blocks, "blocks");
    require(layout.pooling != Pooling::kNone, "blocks are set, but the pooling is none");
    require(batch.batch_size == 0, "batch_size is ", batch.batch_size,
            "; with blocks it must be 0");
    sizes.num_bags = check_size(blocks.num_bags, "num_bags");
    sizes.blocks = {blocks.first_bags, blocks.output_offsets,
                    check_count(blocks.output_size, 0, kMostElements, "output_size"),
                    static_cast<int32_t>(check_count(blocks.parts, 1, ROWPOOL_MAX_COUNT, "parts")),
                    check_size(blocks.parts * features, "features times parts")};
  }
  sizes.num_offsets = sizes.num_bags + 1;
  return sizes;
}

ForwardProblem check_forward(const TableLayout& layout, const TableKernels& kernels,
                             const rowpool_forward_args& args) {
  const CheckedBatch checked = check_batch(layout, args.batch);
  Batch batch = checked.batch;
  batch.remapping = args.remapping;
  const bool is_int8 = args.output_dtype == ROWPOOL_INT8_BACK;
  Matrix<std::byte> output{
      static_cast<std::byte*>(args.output), args.output_stride,
      is_int8 ? FloatType::kFloat32 : check_float_type(args.output_dtype, "output_dtype")};
  const bool plans = args.plan != nullptr;
  if (plans) check_trainable(layout);
  const PlanBytes for_plan = plans ? kernels.plan_bytes(batch.num_ids) : PlanBytes{};
  const size_t for_lookup = kernels.forward_workspace_bytes(batch, is_int8);
  const std::initializer_list<Region> written = {
      check_output("output", layout, batch, output, is_int8),
      check_workspace(args, for_lookup + for_plan.workspace),
      check_buffer("plan", args.plan, args.plan_bytes, for_plan.plan, kScratchAlignment)};
  const CheckedHostTables host =
      check_host_tables(layout, kernels, args.host, HostMoments::kIgnored);
  check_disjoint(written, {check_storage(layout, args.storage, args.storage_bytes),
                           check_remapping(layout, args.remapping, args.remapping_bytes),
                           host.storage, host.cache});
  checked.keep_clear_of(written);

  ForwardProblem problem{batch,   static_cast<const std::byte*>(args.storage),
                         output,  args.workspace,
                         nullptr, ROWPOOL_OPERATOR_TABLES_FORWARD,
                         is_int8};
  problem.host = host.host;
  // The plan has no fault record, since the lookup reports the same faults.
  if (plans) {
    problem.plan = {batch, args.plan, static_cast<std::byte*>(args.workspace) + for_lookup, nullptr,
                    problem.op};
  }
  return problem;
}

PlanProblem check_plan(const TableLayout& layout, const TableKernels& kernels,
                       const rowpool_plan_args& args) {
  check_trainable(layout);
  const CheckedBatch checked = check_batch(layout, args.batch);
  const PlanBytes needed = kernels.plan_bytes(checked.batch.num_ids);
  checked.keep_clear_of(
      {check_buffer("plan", args.plan, args.plan_bytes, needed.plan, kScratchAlignment),
       check_workspace(args, needed.workspace)});
  return {checked.batch, args.plan, args.workspace, nullptr, ROWPOOL_OPERATOR_TABLES_PLAN};
}

UpdateProblem check_update(const TableLayout& layout, const TableKernels& kernels,
                           const rowpool_update_args& args) {
  UpdateProblem problem = begin_problem(layout, args, args.storage);
  const CheckedHostTables host = check_host_tables(layout, kernels, args.host, HostMoments::kUsed);
  const CheckedOptimizer optimizer =
      check_optimizer(layout, read_struct(args.optimizer, "optimizer"), host.host);
  problem.host = host.host;
  problem.optimizer = optimizer.options;
  const std::initializer_list<Region> written = {
      check_storage(layout, args.storage, args.storage_bytes),
      optimizer.row_state,
      optimizer.first_moment,
      optimizer.second_moment,
      optimizer.step,
      host.storage,
      host.first_moment,
      host.second_moment,
      host.cache,
      check_update_workspace(kernels, args, problem.num_ids)};
  check_disjoint(written, {optimizer.learning_rate, optimizer.seed});
  problem.pieces = check_pieces(layout, kernels, args, written);
  return problem;
}

UpdateProblem check_gradient(const TableLayout& layout, const TableKernels& kernels,
                             const rowpool_gradient_args& args) {
  if (layout.has_host_tables) {
    fail(ROWPOOL_UNSUPPORTED, "tables in host memory have no gradient to write; use an update");
  }
  UpdateProblem problem = begin_problem(layout, args, args.output);
  problem.gradient_output = {1, false, args.sparse_rows};
  const bool sparse = args.sparse_rows != nullptr;
  require(!sparse || !(layout.has_mixed_dims || layout.has_mixed_types),
          "sparse_rows is set, but the tables differ in ", layout.has_mixed_dims ? "dim" : "type");
  const int64_t bytes =
      sparse ? int64_t{problem.num_ids} * layout.tables[0].row_bytes() : layout.storage_bytes;
  problem.pieces = check_pieces(
      layout, kernels, args,
      {check_buffer("output", args.output, args.output_bytes, bytes, layout.storage_alignment),
       check_array("sparse_rows", args.sparse_rows, sparse ? problem.num_ids : 0, sizeof(int64_t)),
       check_update_workspace(kernels, args, problem.num_ids)});
  return problem;
}

WeightGradientProblem check_weights_gradient(const TableLayout& layout, const TableKernels& kernels,
                                             const rowpool_weights_gradient_args& args) {
  check_trainable(layout);
  require(layout.pooling != Pooling::kNone, "the pooling is none, which takes no weights");
  const auto [piece, batch, gradient] = check_piece(layout, read_struct(args.piece, "piece"));
  const Region output = check_array("output", args.output, piece.batch.num_ids, sizeof(float));
  const CheckedHostTables host =
      check_host_tables(layout, kernels, args.host, HostMoments::kIgnored);
  check_disjoint({output}, {check_storage(layout, args.storage, args.storage_bytes), gradient,
                            host.storage, host.cache});
  batch.keep_clear_of({output});
  return {piece.batch, static_cast<const std::byte*>(args.storage),      piece.gradient,
          args.output, check_setting(args.max_gradient, "max_gradient"), host.host};
}

PrefetchProblem check_prefetch(const TableLayout& layout, const TableKernels& kernels,
                               const rowpool_prefetch_args& args) {
  CheckedBatch checked = check_batch(layout, args.batch);
  checked.batch.remapping = args.remapping;
  const CheckedHostTables host = check_host_tables(layout, kernels, args.host, HostMoments::kUsed);
  const size_t needed =
      kernels.prefetch_workspace_bytes(host.host.cached_moments(), checked.batch.num_ids);
  const std::initializer_list<Region> written = {host.storage, host.first_moment,
                                                 host.second_moment, host.cache,
                                                 check_workspace(args, needed)};
  check_disjoint(written, {check_remapping(layout, args.remapping, args.remapping_bytes)});
  checked.keep_clear_of(written);
  return {checked.batch, host.host, args.workspace,
          static_cast<uint32_t>(
              check_count(args.locked_batches, 0, ROWPOOL_MAX_LOCKED_BATCHES, "locked_batches"))};
}

}  // namespace rowpool

// Looks up a batch size per feature on the CPU, and checks the gradients of rows and weights.
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <rowpool/rowpool.hpp>
#include <vector>

#include "expect.h"

namespace {

using Floats = std::vector<float>;

// A table of 2 rows of 2, and a frozen one of 2 rows of 1.
rowpool::Tables make_tables(const rowpool::Context& context) {
  std::vector<rowpool::Table> tables(2);
  tables[0].rows = tables[1].rows = 2;
  tables[0].dtype = tables[1].dtype = ROWPOOL_FLOAT32;
  tables[0].dim = 2;
  tables[1].dim = 1;
  tables[1].storage_offset = 16;
  tables[1].frozen = 1;
  return {context, tables, ROWPOOL_POOLING_SUM};
}

// Returns the plan.
std::vector<std::byte> expect_output(const rowpool::Tables& tables, const rowpool::Batch& batch,
                                     const Floats& rows) {
  const rowpool::TablesSizes sizes = tables.query_sizes(batch);
  std::vector<std::byte> plan(sizes.plan);
  std::vector<std::byte> workspace(sizes.forward_workspace + sizes.plan_workspace);
  Floats output(batch.blocks->output_size);
  rowpool::ForwardArgs args;
  args.batch = &batch;
  args.storage = rows.data();
  args.storage_bytes = rows.size() * sizeof(float);
  args.output = output.data();
  args.output_dtype = ROWPOOL_FLOAT32;
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.size();
  args.plan = plan.data();
  args.plan_bytes = plan.size();
  tables.forward(args);
  expect(output == Floats{7, 10, 6, 5}, "the sums are wrong");
  return plan;
}

void expect_rows_gradient(const rowpool::Tables& tables, const rowpool::UpdatePiece& piece) {
  std::vector<std::byte> workspace(tables.query_update_workspace(1, piece.batch->num_ids));
  Floats output(6, -1);
  rowpool::GradientArgs args;
  args.pieces = &piece;
  args.num_pieces = 1;
  args.output = output.data();
  args.output_bytes = output.size() * sizeof(float);
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.size();
  args.max_gradient = 3;
  tables.gradient(args);
  expect(output == Floats{1, 3, 2, 6, 0, 0}, "the rows' gradient is wrong");
  args.output_bytes = 4;
  expect_error(ROWPOOL_INVALID_ARGUMENT, "output_bytes is 4", [&] { tables.gradient(args); });
}

void expect_weights_gradient(const rowpool::Tables& tables, const rowpool::UpdatePiece& piece,
                             const Floats& rows) {
  Floats output(piece.batch->num_ids);
  rowpool::WeightsGradientArgs args;
  args.piece = &piece;
  args.storage = rows.data();
  args.storage_bytes = rows.size() * sizeof(float);
  args.output = output.data();
  tables.weights_gradient(args);
  expect(output == Floats{9, 19, 12, -5}, "the weights' gradient is wrong");
  args.piece = nullptr;
  expect_error(ROWPOOL_INVALID_ARGUMENT, "piece is NULL", [&] { tables.weights_gradient(args); });
}

}  // namespace

int main() try {
  const rowpool::Tables tables = make_tables(rowpool::Context(ROWPOOL_BACKEND_CPU));
  const Floats rows = {1, 2, 3, 4, 5, 6};
  const int32_t ids[] = {0, 1, 1, 0};
  const int32_t offsets[] = {0, 2, 3, 4};
  const float weights[] = {1, 2, 1, 1};

  const int64_t first_bags[] = {0, 1, 3};  // One bag of 2 columns, then two bags of 1.
  const int64_t output_offsets[] = {0, 2};
  rowpool::Blocks blocks;
  blocks.num_bags = 3;
  blocks.parts = 1;
  blocks.first_bags = first_bags;
  blocks.output_offsets = output_offsets;
  blocks.output_size = 4;
  rowpool::Batch batch;
  batch.blocks = &blocks;

  batch.ids = ids;
  batch.num_ids = 4;
  batch.offsets = offsets;
  batch.id_dtype = batch.offset_dtype = ROWPOOL_INT32;
  batch.weights = weights;
  const std::vector<std::byte> plan = expect_output(tables, batch, rows);

  const Floats gradient = {1, 4, 2, -1};
  rowpool::UpdatePiece piece;
  piece.batch = &batch;
  piece.plan = plan.data();
  piece.plan_bytes = plan.size();
  piece.gradient = gradient.data();
  piece.gradient_dtype = ROWPOOL_FLOAT32;
  expect_rows_gradient(tables, piece);
  expect_weights_gradient(tables, piece, rows);
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "gradients: %s\n", error.what());
  return EXIT_FAILURE;
}

// Trains one step on the CPU through the installed C++ header, and checks every value.
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <rowpool/rowpool.hpp>
#include <string>
#include <vector>

#include "expect.h"

namespace {

rowpool::Tables make_tables(const rowpool::Context& context) {
  rowpool::Table table;
  table.rows = 4;
  table.dim = 2;
  table.dtype = ROWPOOL_FLOAT32;
  return {context, {table}, ROWPOOL_POOLING_SUM};
}

rowpool::Batch make_batch(const std::vector<int32_t>& ids, const std::vector<int32_t>& offsets) {
  rowpool::Batch batch;
  batch.batch_size = static_cast<int64_t>(offsets.size()) - 1;
  batch.ids = ids.data();
  batch.num_ids = static_cast<int64_t>(ids.size());
  batch.offsets = offsets.data();
  batch.id_dtype = ROWPOOL_INT32;
  batch.offset_dtype = ROWPOOL_INT32;
  return batch;
}

std::vector<float> look_up(const rowpool::Tables& tables, const rowpool::Batch& batch,
                           const std::vector<float>& rows) {
  std::vector<float> output(batch.batch_size * 2);
  std::vector<std::byte> workspace(tables.query_sizes(batch).forward_workspace);
  rowpool::ForwardArgs args;
  args.batch = &batch;
  args.storage = rows.data();
  args.storage_bytes = rows.size() * sizeof(float);
  args.output = output.data();
  args.output_dtype = ROWPOOL_FLOAT32;
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.size();
  tables.forward(args);
  return output;
}

std::vector<std::byte> make_plan(const rowpool::Tables& tables, const rowpool::Batch& batch) {
  const rowpool::TablesSizes sizes = tables.query_sizes(batch);
  std::vector<std::byte> plan(sizes.plan);
  std::vector<std::byte> workspace(sizes.plan_workspace);
  rowpool::PlanArgs args;
  args.batch = &batch;
  args.plan = plan.data();
  args.plan_bytes = plan.size();
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.size();
  tables.plan(args);
  return plan;
}

void train(const rowpool::Tables& tables, const rowpool::Batch& batch,
           const std::vector<float>& gradient, const rowpool::Optimizer& optimizer,
           std::vector<float>& rows) {
  const std::vector<std::byte> plan = make_plan(tables, batch);
  rowpool::UpdatePiece piece;
  piece.batch = &batch;
  piece.plan = plan.data();
  piece.plan_bytes = plan.size();
  piece.gradient = gradient.data();
  piece.gradient_dtype = ROWPOOL_FLOAT32;

  std::vector<std::byte> workspace(tables.query_update_workspace(1, batch.num_ids));
  rowpool::UpdateArgs args;
  args.pieces = &piece;
  args.num_pieces = 1;
  args.optimizer = &optimizer;
  args.storage = rows.data();
  args.storage_bytes = rows.size() * sizeof(float);
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.size();
  tables.update(args);
}

void expect_a_step(const rowpool::Tables& tables, std::vector<float> rows) {
  const std::vector<int32_t> ids = {0, 2, 2};
  const std::vector<int32_t> offsets = {0, 2, 3};
  const rowpool::Batch batch = make_batch(ids, offsets);
  expect(look_up(tables, batch, rows) == std::vector<float>{6, 8, 5, 6}, "the sums are wrong");

  const float learning_rate = 0.5F;
  const int64_t seed = 0;
  int64_t step = 0;
  rowpool::Optimizer sgd;
  sgd.kind = ROWPOOL_OPTIMIZER_SGD;
  sgd.learning_rate = &learning_rate;
  sgd.step = &step;
  sgd.seed = &seed;
  train(tables, batch, {2, 4, 6, 12}, sgd, rows);
  expect(rows == std::vector<float>{0, 0, 3, 4, 1, -2, 7, 8}, "the trained rows are wrong");
  expect(step == 1, "the step is wrong");
}

void expect_an_exception(const rowpool::Tables& tables, const std::vector<float>& rows) {
  try {
    look_up(tables, make_batch({1, 4}, {0, 2}), rows);
  } catch (const rowpool::Error& error) {
    expect(error.status() == ROWPOOL_BAD_INDEX, "a bad id has the wrong status");
    expect(std::string(error.what()).find("id 4 at position 1") != std::string::npos, error.what());
    return;
  }
  expect(false, "a bad id was accepted");
}

}  // namespace

int main() try {
  expect(rowpool::query_backend(ROWPOOL_BACKEND_CPU).num_devices == 1, "there is no CPU");
  const rowpool::Context context(ROWPOOL_BACKEND_CPU);
  const rowpool::Tables tables = make_tables(context);
  const std::vector<float> rows = {1, 2, 3, 4, 5, 6, 7, 8};
  expect_a_step(tables, rows);
  expect_an_exception(tables, rows);
  rowpool::Faults faults(context);
  expect(faults.poll().count == 0 && faults.take().count == 0, "a new record holds a fault");
  std::printf("Rowpool %s trained a step with %s\n", rowpool::version(), context.device_name());
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "train_step: %s\n", error.what());
  return EXIT_FAILURE;
}

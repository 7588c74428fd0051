// Looks up rows on the CPU through the installed C++ header, and checks every value.
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <rowpool/rowpool.hpp>
#include <type_traits>
#include <vector>

#include "expect.h"

namespace {

using Floats = std::vector<float>;

constexpr std::array<float, 8> kTable = {1, 8, 3, 4, 5, 6, 7, 2};
constexpr std::array<int64_t, 4> kIds = {3, 0, 3, 1};
constexpr std::array<int32_t, 2> kOffsets = {0, 3};

void expect_one_call_lookups(const rowpool::Context& context, rowpool::Indices ids) {
  Floats output(8);
  rowpool::index_select(context, kTable.data(), {1, 4, 2}, ids, output.data());
  expect(output == Floats{7, 2, 1, 8, 7, 2, 3, 4}, "the selected rows are wrong");
  rowpool::index_select(context, kTable.data(), {2, 4, 1}, ids, output.data());
  expect(output == Floats{4, 1, 4, 8, 2, 5, 2, 6}, "the selected columns are wrong");
  rowpool::embedding(context, kTable.data(), {4, 2}, ids, output.data());
  expect(output == Floats{7, 2, 1, 8, 7, 2, 3, 4}, "the embedded rows are wrong");

  rowpool::EmbeddingOptions part;
  part.first_id = 1;
  part.scale = 2;
  std::vector<uint16_t> halves(8);
  rowpool::embedding(context, kTable.data(), {2, 2}, ids, {halves.data(), ROWPOOL_FLOAT16}, part);
  expect(halves == std::vector<uint16_t>{0, 0, 0, 0, 0, 0, 0x4000, 0x4C00},
         "the rows of part of a vocabulary are wrong");

  const rowpool::Bags bags = rowpool::make_bags(ROWPOOL_POOLING_MAX, 2);
  output.resize(4);
  rowpool::embedding_bag(context, kTable.data(), {4, 2}, ids, bags, output.data());
  expect(output == Floats{7, 8, 7, 4}, "the maxima are wrong");
}

// A dtype beside a typed pointer is no stride, and a vector's size() is a count.
void expect_plain_arguments(const rowpool::Context& context) {
  const std::vector<int32_t> ids = {2, 1};
  Floats output(4);
  rowpool::embedding(context, {kTable.data(), ROWPOOL_FLOAT32}, {4, 2}, {ids.data(), ids.size()},
                     output.data());
  expect(output == Floats{5, 6, 3, 4}, "the rows of a named type are wrong");
}

static_assert(std::is_convertible_v<rowpool::Rows, rowpool::ConstRows> &&
              !std::is_convertible_v<rowpool::ConstRows, rowpool::Rows>);
static_assert(
    !std::is_constructible_v<rowpool::Embedding, rowpool::Context, float*, rowpool::EmbeddingShape>,
    "it would outlive a temporary context");

void expect_a_group(const rowpool::Context& context) {
  Floats output(2);
  std::vector<rowpool::Selection> group(2);
  for (size_t member = 0; member < group.size(); ++member) {
    rowpool::Selection& selection = group[member];
    selection.outer = selection.inner = selection.num_ids = 1;
    selection.rows = 8;
    selection.element_bytes = sizeof(float);
    selection.input = kTable.data();
    selection.ids = &kIds[member];
    selection.id_dtype = ROWPOOL_INT64;
    selection.output = &output[member];
  }
  rowpool::index_select(context, group);
  expect(output == Floats{4, 1}, "the group's rows are wrong");
}

void expect_pooled_training(const rowpool::Context& context, rowpool::Indices ids) {
  std::vector<double> rows(kTable.begin(), kTable.end());
  rowpool::EmbeddingOptions options;
  options.padding_id = 0;
  const rowpool::Embedding table(context, rows.data(), {4, 2}, options);
  const rowpool::Bags bags = rowpool::make_bags(ROWPOOL_POOLING_MEAN, 2, {kOffsets.data(), 2});

  std::vector<double> output(4);
  std::vector<std::byte> scratch(table.query_workspace(ROWPOOL_EMBEDDING_FORWARD, ids, bags));
  table.forward(ids, bags, output.data(), {scratch.data(), scratch.size()});
  expect(output == std::vector<double>{7, 2, 3, 4}, "the means are wrong");

  const std::vector<double> gradient = {2, 4, 6, 8};
  std::vector<double> dense(8, -1);
  scratch.resize(table.query_workspace(ROWPOOL_EMBEDDING_BACKWARD, ids, bags));
  table.backward(ids, bags, gradient.data(), {dense.data()}, {scratch.data(), scratch.size()});
  expect(dense == std::vector<double>{0, 0, 6, 8, 0, 0, 2, 4}, "the dense gradient is wrong");
}

void expect_a_sparse_gradient(const rowpool::Context& context, rowpool::Indices ids) {
  rowpool::EmbeddingOptions options;
  options.scale_by_frequency = true;
  const auto table = rowpool::Embedding::read_only(context, kTable.data(), {4, 2}, options);
  const Floats gradient = {1, 2, 3, 4, 5, 6, 7, 8};
  Floats entries(8, -1);
  std::vector<int64_t> rows(4, -1);
  std::vector<std::byte> scratch(table.query_workspace(ROWPOOL_EMBEDDING_BACKWARD, ids));
  table.backward(ids, gradient.data(), {entries.data(), rows.data()},
                 {scratch.data(), scratch.size()});
  expect(rows == std::vector<int64_t>{0, 1, 3, 3}, "the sparse rows are wrong");
  expect(entries == Floats{3, 4, 7, 8, 3, 4, 0, 0}, "the sparse gradient is wrong");
}

void expect_a_renorm(const rowpool::Context& context, rowpool::Indices ids) {
  Floats rows = {0, 1, 3, 4, 5, 6, 1, 0};
  const rowpool::Embedding table(context, rows.data(), {4, 2});
  std::vector<std::byte> scratch(table.query_workspace(ROWPOOL_EMBEDDING_RENORM, ids));
  table.renorm(ids, 2.5, 2, {scratch.data(), scratch.size()});
  const Floats expected = {0, 1, 1.5, 2, 5, 6, 1, 0};
  for (size_t index = 0; index < rows.size(); ++index) {
    expect(std::abs(rows[index] - expected[index]) < 1e-6F, "the limited rows are wrong");
  }
}

void expect_calls_with_structs(const rowpool::Context& context) {
  Floats rows = {3, 4, 0, 1};
  const int32_t id = 0;
  rowpool::EmbeddingLookup lookup;
  lookup.rows = lookup.dim = 2;
  lookup.dtype = ROWPOOL_FLOAT32;
  lookup.ids = &id;
  lookup.num_ids = 1;
  lookup.id_dtype = ROWPOOL_INT32;

  Floats output(2);
  rowpool::EmbeddingForwardArgs forward;
  forward.embedding = &lookup;
  forward.table = rows.data();
  forward.output = output.data();
  forward.output_dtype = ROWPOOL_FLOAT32;
  rowpool::embedding_forward(context, forward);
  expect(output == Floats{3, 4}, "the row is wrong");

  std::vector<std::byte> scratch;
  const auto prepare = [&](auto& args, rowpool_embedding_call call) {
    scratch.resize(rowpool::query_embedding_workspace(context, lookup, call));
    args.embedding = &lookup;
    args.workspace = scratch.data();
    args.workspace_bytes = scratch.size();
  };
  Floats dense(4, -1);
  rowpool::EmbeddingBackwardArgs backward;
  prepare(backward, ROWPOOL_EMBEDDING_BACKWARD);
  backward.gradient = output.data();
  backward.gradient_dtype = ROWPOOL_FLOAT32;
  backward.table_gradient = dense.data();
  rowpool::embedding_backward(context, backward);
  expect(dense == Floats{3, 4, 0, 0}, "the row's gradient is wrong");

  rowpool::EmbeddingRenormArgs renorm;
  prepare(renorm, ROWPOOL_EMBEDDING_RENORM);
  renorm.table = rows.data();
  renorm.max_norm = 2.5;
  renorm.norm_type = 2;
  rowpool::embedding_renorm(context, renorm);
  expect(std::abs(rows[1] - 2) < 1e-6F, "the limited row is wrong");
}

void expect_exceptions(const rowpool::Context& context, rowpool::Indices ids) {
  const auto table = rowpool::Embedding::read_only(context, kTable.data(), {3, 2});
  Floats output(8, -1);
  expect_error(ROWPOOL_BAD_INDEX, "id 3 at position 0", [&] { table.forward(ids, output.data()); });
  expect(output == Floats(8, -1), "a failed lookup wrote its output");
  expect_error(ROWPOOL_INVALID_ARGUMENT, "read-only", [&] { table.renorm(ids, 1, 2, {}); });
}

}  // namespace

int main() try {
  const rowpool::Context context(ROWPOOL_BACKEND_CPU);
  const rowpool::Indices ids(kIds.data(), kIds.size());
  expect_one_call_lookups(context, ids);
  expect_plain_arguments(context);
  expect_a_group(context);
  expect_pooled_training(context, ids);
  expect_a_sparse_gradient(context, ids);
  expect_a_renorm(context, ids);
  expect_calls_with_structs(context);
  expect_exceptions(context, ids);
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "look_up: %s\n", error.what());
  return EXIT_FAILURE;
}

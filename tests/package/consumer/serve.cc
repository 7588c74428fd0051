// Quantizes and serves tables on the CPU through the installed C++ header, and checks every value.
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <rowpool/rowpool.hpp>
#include <vector>

#include "expect.h"

namespace {

using Bytes = std::vector<uint8_t>;
using Floats = std::vector<float>;

constexpr std::array<float, 8> kValues = {-1, -0.5, 0, 6.5, 15, 3, 2, 0};
constexpr std::array<int32_t, 3> kRemapping = {1, -1, 0};

rowpool::Table make_table() {
  rowpool::Table table;
  table.rows = 2;
  table.dim = 4;
  table.dtype = ROWPOOL_INT4_FRONT;
  table.remapping_size = kRemapping.size();
  return table;
}

Bytes make_rows(const rowpool::Context& context, const rowpool::Table& table) {
  Bytes rows(table.rows * rowpool::row_bytes(table.dtype, table.dim));
  rowpool::quantize(context, table, {rows.data(), rows.size()}, kValues.data());
  expect(rows == Bytes{0, 0x38, 0, 0xBC, 0x10, 0xF2, 0, 0x3C, 0, 0, 0x3F, 0x02},
         "the quantized rows are wrong");
  return rows;
}

void expect_repaired_lookups(const rowpool::Context& context, const Bytes& rows) {
  const rowpool::Tables tables(context, {make_table()}, ROWPOOL_POOLING_SUM, {},
                               ROWPOOL_BOUNDS_REPAIR);
  const std::array<int32_t, 4> ids = {2, 1, 0, 9};
  const std::array<int32_t, 3> offsets = {0, 3, 4};
  rowpool::Batch batch;
  batch.batch_size = 2;
  batch.ids = ids.data();
  batch.num_ids = ids.size();
  batch.offsets = offsets.data();
  batch.id_dtype = batch.offset_dtype = ROWPOOL_INT32;

  rowpool::Faults faults(context);
  Floats output(8);
  rowpool::ForwardArgs args;
  args.batch = &batch;
  args.storage = rows.data();
  args.storage_bytes = rows.size();
  args.remapping = kRemapping.data();
  args.remapping_bytes = sizeof(kRemapping);
  args.output = output.data();
  args.output_dtype = ROWPOOL_FLOAT32;
  args.faults = faults.get();
  tables.forward(args);
  expect(output == Floats{14, 2.5, 2, 6.5, 15, 3, 2, 0}, "the sums are wrong");
  const rowpool::Fault fault = faults.take();
  expect(fault.count == 1 && fault.position == 3 && fault.value == 9, "the repair is misreported");

  Bytes codes(24);
  std::vector<std::byte> workspace(tables.query_sizes(batch).int8_forward_workspace);
  args.output = codes.data();
  args.output_dtype = ROWPOOL_INT8_BACK;
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.size();
  tables.forward(args);
  // The scales are 12 / 255 and 15 / 255, and the biases 2 and 0.
  expect(codes == Bytes{255, 11, 0,  96, 0xC1, 0xC0, 0x40, 0x3D, 0, 0, 0, 0x40,
                        255, 51, 34, 0,  0xF1, 0xF0, 0x70, 0x3D, 0, 0, 0, 0},
         "the int8 output is wrong");
}

void expect_replaced_rows(const rowpool::Context& context, Bytes rows) {
  const rowpool::Table table = make_table();
  const rowpool::Storage storage{rows.data(), rows.size()};
  const std::array<int64_t, 3> ids = {0, 1, 0};
  Floats values = {9, 9, 9, 9, -7, 8, 8, 8, 8, -7, 0, 2, 4, 30};  // With a stride of 5.
  std::vector<std::byte> workspace(rowpool::query_replace_workspace(context, table, ids.size()));
  const auto replace = [&] {
    rowpool::replace_rows(context, table, storage, {ids.data(), ids.size()},
                          {values.data(), ROWPOOL_FLOAT32, 5}, {workspace.data(), workspace.size()},
                          {ROWPOOL_RECIPE_DEFAULT, kRemapping.data(), sizeof(kRemapping)});
  };
  replace();
  values[10] = -1e9;
  expect_error(ROWPOOL_BAD_VALUE, "row 2 of the values is too large", replace);
  expect_error(ROWPOOL_INVALID_ARGUMENT, "ids is NULL", [&] {
    rowpool::replace_rows(context, table, storage, {static_cast<const int32_t*>(nullptr), 2},
                          values.data(), {});
  });
  Floats output(8);
  rowpool::dequantize(context, table, storage, output.data());
  expect(output == Floats{-1, -0.5, 0, 6.5, 0, 2, 4, 30}, "the replaced rows are wrong");
}

void expect_a_float8_embedding(const rowpool::Context& context) {
  const Bytes rows = {0x3C, 0xC0, 0x3E, 0};
  const std::array<int32_t, 2> ids = {1, 0};
  rowpool::EmbeddingOptions options;
  options.float8 = {5, 15};
  options.scale = 2;
  Floats output(4);
  rowpool::embedding(context, {rows.data(), ROWPOOL_FLOAT8}, {2, 2}, {ids.data(), ids.size()},
                     output.data(), options);
  expect(output == Floats{3, 0, 2, -4}, "the float8 rows are wrong");
}

}  // namespace

int main() try {
  const rowpool::Context context(ROWPOOL_BACKEND_CPU);
  const Bytes rows = make_rows(context, make_table());
  expect_repaired_lookups(context, rows);
  expect_replaced_rows(context, rows);
  expect_a_float8_embedding(context);
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "serve: %s\n", error.what());
  return EXIT_FAILURE;
}

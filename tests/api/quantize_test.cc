// What rowpool_row_bytes, rowpool_quantize and rowpool_dequantize refuse.

#include <array>

#include "api/refusals.h"

namespace conformance {
namespace {

TEST(RowBytes, OfEveryType) {
  const std::vector<std::pair<rowpool_dtype, int64_t>> of_five_columns = {
      {ROWPOOL_FLOAT32, 20},   {ROWPOOL_FLOAT16, 10},   {ROWPOOL_BFLOAT16, 10},
      {ROWPOOL_FLOAT64, 40},   {ROWPOOL_FLOAT8, 5},     {ROWPOOL_INT8_FRONT, 9},
      {ROWPOOL_INT4_FRONT, 7}, {ROWPOOL_INT2_FRONT, 6}, {ROWPOOL_INT8_BACK, 13},
      {ROWPOOL_INT4_BACK, 7},  {ROWPOOL_INT2_BACK, 6}};
  int64_t bytes = 0;
  for (const auto& [dtype, expected] : of_five_columns) {
    require_ok(rowpool_row_bytes(dtype, 5, &bytes));
    EXPECT_EQ(bytes, expected) << "dtype " << dtype;
  }
  require_ok(rowpool_row_bytes(ROWPOOL_INT8_BACK, ROWPOOL_MAX_EMBEDDING_DIM, &bytes));
  EXPECT_EQ(bytes, ROWPOOL_MAX_EMBEDDING_DIM + 8);
}

TEST(RowBytes, Refusals) {
  int64_t bytes = 0;
  EXPECT_INVALID(rowpool_row_bytes(ROWPOOL_FLOAT8, 1, nullptr), "bytes is NULL");
  EXPECT_INVALID(rowpool_row_bytes(ROWPOOL_INT32, 1, &bytes), "dtype is 4");
  for (rowpool_dtype dtype = ROWPOOL_FLOAT8_E4M3; dtype <= ROWPOOL_FLOAT8_E5M2 + 1; ++dtype) {
    EXPECT_INVALID(rowpool_row_bytes(dtype, 1, &bytes), "dtype is ", dtype);
  }
  EXPECT_INVALID(rowpool_row_bytes(ROWPOOL_FLOAT8, 0, &bytes), "dim is 0");
  EXPECT_UNSUPPORTED(rowpool_row_bytes(ROWPOOL_FLOAT8, ROWPOOL_MAX_EMBEDDING_DIM + 1, &bytes),
                     "dim is 134217729");
}

// Sound calls on a table of 4 rows of 8 bytes, which is remapped from 6 ids.
class Quantizing : public OnEveryDevice {
 protected:
  Quantizing() {
    table.rows = 4;
    table.dim = 8;
    table.dtype = ROWPOOL_INT4_FRONT;
    table.remapping_size = 6;
    whole.table = reading.table = &table;
    reading.storage = whole.storage = storage.data();
    whole.storage_bytes = reading.storage_bytes = storage.size();
    whole.values = values.data();
    whole.count = 4;
    whole.value_dtype = reading.output_dtype = ROWPOOL_FLOAT32;
    reading.output = output.data();

    require_ok(query());
    workspace = make_garbage(GetParam(), bytes);
    some = whole;
    some.count = 2;
    some.ids = ids.data();
    some.id_dtype = ROWPOOL_INT64;
    some.remapping = remapping.data<int32_t>();
    some.remapping_bytes = remapping.size();
    some.workspace = workspace.data();
    some.workspace_bytes = workspace.size();
  }

  void expect_nothing_happened() const {
    EXPECT_EQ(storage.read(), Bytes(storage.size(), Buffer::kSentinel));
    EXPECT_EQ(output.read(), Bytes(output.size(), Buffer::kSentinel));
  }

  const rowpool_context* context = Queue::shared(GetParam()).context.get();
  Buffer storage{GetParam(), 32};
  Buffer output{GetParam(), 128};
  Buffer values{GetParam(), encode(ROWPOOL_FLOAT32, Values(32, 1))};
  Buffer ids{GetParam(), encode_integers(ROWPOOL_INT64, {5, 0})};
  Buffer remapping{GetParam(), encode_integers(ROWPOOL_INT32, {0, 1, -1, 2, -1, 3})};
  Buffer workspace;
  rowpool_table table = sized<rowpool_table>();
  rowpool_quantize_args whole = sized<rowpool_quantize_args>();
  rowpool_quantize_args some{};
  rowpool_dequantize_args reading = sized<rowpool_dequantize_args>();
  size_t bytes = 0;
  Call query = [this] { return rowpool_quantize_query_workspace(context, &table, 2, &bytes); };
  Call quantize = [this] { return rowpool_quantize(context, &whole, nullptr); };
  Call replace = [this] { return rowpool_quantize(context, &some, nullptr); };
  Call dequantize = [this] { return rowpool_dequantize(context, &reading, nullptr); };
};

INSTANTIATE_TEST_SUITE_P(, Quantizing, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

TEST_P(Quantizing, Structs) {
  for (const Call& call : {query, quantize, dequantize}) {
    EXPECT_INVALID(with(context, nullptr, call), "context is NULL");
  }
  const auto expect_args = [&](auto function, auto& args) {
    expect_sized_input("args", args, [&](const std::decay_t<decltype(args)>* given) {
      return function(context, given, nullptr);
    });
    expect_sized_input("table", table, [&](const rowpool_table* given) {
      return with(args.table, given, [&] { return function(context, &args, nullptr); });
    });
  };
  expect_args(rowpool_quantize, whole);
  expect_args(rowpool_quantize, some);
  expect_args(rowpool_dequantize, reading);
  EXPECT_UNSUPPORTED(with(reading.reserved, 1, dequantize), lacks_field("args", reading));
  GetParam().wait();
}

TEST_P(Quantizing, TheTable) {
  for (const Call& call : {query, quantize, replace, dequantize}) {
    EXPECT_INVALID(with(table.dtype, ROWPOOL_FLOAT64, call), "dtype is 6");
    expect_no_cache_types("dtype", table.dtype, call);
    EXPECT_INVALID(with(table.rows, -1, call), "rows is -1");
    EXPECT_INVALID(with(table.dim, 0, call), "dim is 0");
    EXPECT_UNSUPPORTED(with(table.dim, ROWPOOL_MAX_DIM + 1, call), "dim is 1048577");
    EXPECT_INVALID(with(table.row_stride, 7, call), "row_stride is 7");
    EXPECT_INVALID(with(table.float8.exponent_bits, 4, call), "float8 is set, but dtype is 9");
    EXPECT_INVALID(with(table.location, ROWPOOL_LOCATION_HOST, call),
                   "table.location is host, which is for descriptors only");
    EXPECT_INVALID(with(table.cached_rows, 1, call), "cached_rows is 1, but the location is not");
  }
  for (const Call& call : {quantize, replace, dequantize}) {
    EXPECT_INVALID(with(table.storage_offset, 1, call), "storage_bytes is 32; this call needs 33");
    EXPECT_INVALID(with(table.row_stride, 9, call), "storage_bytes is 32; this call needs 36");
  }
  EXPECT_INVALID(with(whole.storage, nullptr, quantize), "storage is NULL");
  EXPECT_INVALID(with(reading.storage, nullptr, dequantize), "storage is NULL");
  expect_nothing_happened();
}

TEST_P(Quantizing, TheValues) {
  expect_array("values", whole.values, 4, quantize);
  EXPECT_INVALID(with(whole.value_dtype, ROWPOOL_FLOAT64, quantize), "value_dtype is 6");
  EXPECT_INVALID(with(whole.value_dtype, ROWPOOL_FLOAT8, quantize), "value_dtype is 7");
  expect_no_cache_types("value_dtype", whole.value_dtype, quantize);
  EXPECT_INVALID(with(whole.count, -1, quantize), "count is -1");
  EXPECT_INVALID(with(whole.count, 0, quantize), "count is 0; without ids it must be the table's");
  EXPECT_INVALID(with(whole.count, 3, quantize), "count is 3; without ids it must be the table's");
  std::array<int64_t, 2> strides = {8, 1};
  whole.value_strides = strides.data();
  for (const int index : {0, 1}) {
    EXPECT_INVALID(with(strides[index], -1, quantize), "value_strides[", index, "] is -1");
    EXPECT_UNSUPPORTED(with(strides[index], INT64_MAX, quantize), "value_strides[", index, "] is ",
                       INT64_MAX);
  }
  expect_apart("storage", whole.storage, {{"values", &values}}, quantize);
  expect_nothing_happened();
}

TEST_P(Quantizing, TheRecipe) {
  EXPECT_INVALID(with(whole.recipe, ROWPOOL_RECIPE_ROUND_LAST, quantize),
                 "recipe is 1, which int4_front rows do not have");
  table.dtype = ROWPOOL_INT8_FRONT;
  table.dim = 4;
  EXPECT_INVALID(with(whole.recipe, 2, quantize), "recipe is 2");
  EXPECT_INVALID(with(whole.recipe, -1, quantize), "recipe is -1");
  expect_nothing_happened();
}

TEST_P(Quantizing, TheIds) {
  EXPECT_INVALID(with(some.id_dtype, ROWPOOL_FLOAT32, replace), "id_dtype is 1");
  EXPECT_UNSUPPORTED(with(some.count, ROWPOOL_MAX_COUNT + 1, replace), "count is 2147418113");
  expect_aligned("ids", some.ids, 8, replace);
  expect_buffer("remapping", some.remapping, some.remapping_bytes, 4, replace);
  expect_buffer("workspace", some.workspace, some.workspace_bytes, 16, replace);
  expect_apart("storage", some.storage,
               {{"ids", &ids}, {"remapping", &remapping}, {"workspace", &workspace}}, replace);
  expect_apart("workspace", some.workspace, {{"values", &values}, {"ids", &ids}}, replace);
  expect_nothing_happened();
}

TEST_P(Quantizing, NullIdsNeverMeanTheWholeTable) {
  some.ids = nullptr;
  EXPECT_INVALID(with(some.count, table.rows, replace), "ids is NULL, but id_dtype is set");
  EXPECT_EQ(with(some.count, 0, replace), ROWPOOL_OK);
  expect_nothing_happened();
}

TEST_P(Quantizing, AnotherDevicesFaults) {
  for (const Device& other : all_devices()) {
    if (other.backend == GetParam().backend && other.index == GetParam().index) continue;
    EXPECT_INVALID(with(whole.faults, Queue::shared(other).faults.get(), quantize),
                   "faults belongs to device ", other.index);
  }
  expect_nothing_happened();
}

TEST_P(Quantizing, QueryWorkspace) {
  const auto function = rowpool_quantize_query_workspace;
  EXPECT_INVALID(function(context, nullptr, 1, &bytes), "table is NULL");
  EXPECT_INVALID(function(context, &table, 1, nullptr), "bytes is NULL");
  EXPECT_INVALID(function(context, &table, -1, &bytes), "count is -1");
  EXPECT_UNSUPPORTED(function(context, &table, ROWPOOL_MAX_COUNT + 1, &bytes),
                     "count is 2147418113");
  require_ok(function(context, &table, ROWPOOL_MAX_COUNT, &bytes));
  EXPECT_GE(bytes, ROWPOOL_MAX_COUNT);
  EXPECT_LT(bytes, 64 * ROWPOOL_MAX_COUNT);
}

TEST_P(Quantizing, TheOutput) {
  expect_array("output", reading.output, 4, dequantize);
  EXPECT_INVALID(with(reading.output_dtype, ROWPOOL_FLOAT64, dequantize), "output_dtype is 6");
  EXPECT_INVALID(with(reading.output_dtype, ROWPOOL_INT8_BACK, dequantize), "output_dtype is 11");
  expect_no_cache_types("output_dtype", reading.output_dtype, dequantize);
  EXPECT_INVALID(with(reading.output_stride, 7, dequantize), "output_stride is 7, less than the 8");
  EXPECT_UNSUPPORTED(with(reading.output_stride, INT64_MAX, dequantize), "output_stride is ",
                     INT64_MAX);
  expect_apart("output", reading.output, {{"storage", &storage}}, dequantize);
  expect_nothing_happened();
}

}  // namespace
}  // namespace conformance

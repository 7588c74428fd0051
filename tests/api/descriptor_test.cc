// What rowpool_tables_create and the size queries refuse.

#include <array>

#include "api/refusals.h"

namespace conformance {
namespace {

class Descriptor : public OnEveryDevice {
 protected:
  [[nodiscard]] rowpool_status create_from(const rowpool_tables_options* given) const {
    rowpool_tables* made = tables.handle.get();
    const rowpool_status status = rowpool_tables_create(tables.context.get(), given, &made);
    EXPECT_EQ(made == nullptr, status != ROWPOOL_OK);
    if (status == ROWPOOL_OK) rowpool_tables_destroy(made);
    return status;
  }

  // Table 0 has bytes 0 to 160, and table 1 has 160 to 240.
  Tables tables{GetParam(), {{{10, 4}, {5, 8, ROWPOOL_FLOAT16}}, ROWPOOL_POOLING_SUM, {1, 0, 1}}};
  rowpool_tables_options& options = tables.options;
  rowpool_table& second = tables.shapes[1];
  std::function<rowpool_status()> create = [this] { return create_from(&options); };
};

INSTANTIATE_TEST_SUITE_P(, Descriptor, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

TEST_P(Descriptor, Options) {
  rowpool_tables* made = nullptr;
  EXPECT_INVALID(rowpool_tables_create(nullptr, &options, &made), "context is NULL");
  EXPECT_INVALID(rowpool_tables_create(tables.context.get(), &options, nullptr), "tables is NULL");
  expect_sized_input("options", options,
                     [&](const rowpool_tables_options* given) { return create_from(given); });
  EXPECT_INVALID(with(options.pooling, ROWPOOL_POOLING_MAX, create), "pooling is 3");
  EXPECT_INVALID(with(options.pooling, 4, create), "pooling is 4");
  EXPECT_INVALID(with(options.pooling, -1, create), "pooling is -1");
  EXPECT_INVALID(with(options.bounds, 2, create), "bounds is 2");
  EXPECT_INVALID(with(options.bounds, -1, create), "bounds is -1");
  EXPECT_INVALID(with(options.num_tables, 0, create), "num_tables is 0");
  EXPECT_UNSUPPORTED(with(options.num_tables, ROWPOOL_MAX_FEATURES + 1, create),
                     "num_tables is 1048577; the limit is 1048576");
}

TEST_P(Descriptor, TheArrayOfTablesIsWalkedByItsSize) {
  EXPECT_INVALID(with(second.size, 8, create), "tables[1].size is 8");
  std::array grown = {Grown(tables.shapes[0]), Grown(second)};
  options.tables = &grown[0].known;
  EXPECT_EQ(create(), ROWPOOL_OK);
  EXPECT_INVALID(with(grown[1].known.rows, -3, create), "table 1: rows is -3");
  EXPECT_UNSUPPORTED(with(grown[1].added, 1, create), "sets a field");

  options = {sizeof(options), nullptr, 1, nullptr, 0, ROWPOOL_POOLING_SUM, 0};
  expect_sized_input("tables", second, [&](const rowpool_table* given) {
    return with(options.tables, given, create);
  });
}

TEST_P(Descriptor, OneTable) {
  EXPECT_INVALID(with(second.dtype, 0, create), "table 1: dtype is 0");
  EXPECT_INVALID(with(second.dtype, ROWPOOL_INT32, create), "table 1: dtype is 4");
  EXPECT_INVALID(with(second.dtype, ROWPOOL_FLOAT64, create), "table 1: dtype is 6");
  expect_no_cache_types("table 1: dtype", second.dtype, create);
  EXPECT_INVALID(with(second.dtype, ROWPOOL_FLOAT8_E5M2 + 1, create), "table 1: dtype is 16");
  EXPECT_INVALID(with(second.rows, -1, create), "table 1: rows is -1");
  EXPECT_UNSUPPORTED(with(second.rows, INT64_MAX, create), "table 1: rows is ", INT64_MAX);
  EXPECT_EQ(with(second.rows, ROWPOOL_MAX_ROWS - 10, create), ROWPOOL_OK);
  EXPECT_UNSUPPORTED(with(second.rows, ROWPOOL_MAX_ROWS - 9, create), "rows so far is ",
                     ROWPOOL_MAX_ROWS + 1);
  EXPECT_INVALID(with(second.dim, 0, create), "table 1: dim is 0");
  EXPECT_EQ(with(second.dim, ROWPOOL_MAX_DIM, create), ROWPOOL_OK);
  EXPECT_UNSUPPORTED(with(second.dim, ROWPOOL_MAX_DIM + 1, create), "table 1: dim is 1048577");
  EXPECT_INVALID(with(second.storage_offset, -16, create), "table 1: storage_offset is -16");
  EXPECT_INVALID(with(second.storage_offset, 161, create),
                 "storage_offset is 161; it must be a multiple of 2");
  EXPECT_UNSUPPORTED(with(second.storage_offset, (int64_t{1} << 60) + 16, create), "the limit is ",
                     int64_t{1} << 60);
  EXPECT_UNSUPPORTED(with(second.storage_offset, INT64_MAX - 1, create), "storage_offset is ",
                     INT64_MAX - 1);
  EXPECT_INVALID(with(second.location, 2, create), "table 1: location is 2");
  EXPECT_EQ(with(options.pooling, ROWPOOL_POOLING_NONE, create), ROWPOOL_OK);
}

TEST_P(Descriptor, RowStride) {
  EXPECT_INVALID(with(second.row_stride, 14, create), "table 1: row_stride is 14");
  EXPECT_INVALID(with(second.row_stride, -16, create), "table 1: row_stride is -16");
  EXPECT_INVALID(with(second.row_stride, 17, create),
                 "row_stride is 17; it must be a multiple of 2");
  EXPECT_EQ(with(second.row_stride, 1 << 30, create), ROWPOOL_OK);
  EXPECT_UNSUPPORTED(with(second.row_stride, (1 << 30) + 2, create), "row_stride is 1073741826");
  EXPECT_INVALID(with(tables.shapes[0].row_stride, 20, create), "overlaps table 0");

  second.dtype = ROWPOOL_INT4_BACK;
  second.storage_offset = 161;
  EXPECT_EQ(with(second.row_stride, 9, create), ROWPOOL_OK);
  EXPECT_INVALID(with(second.row_stride, 7, create), "table 1: row_stride is 7");
}

TEST_P(Descriptor, Float8) {
  const auto create_with = [&](int16_t bits, int16_t bias) {
    return with(second.float8, rowpool_float8{bits, bias}, create);
  };
  EXPECT_INVALID(create_with(4, 7), "table 1: float8 is set, but dtype is 2");
  second.dtype = ROWPOOL_INT8_FRONT;
  EXPECT_INVALID(create_with(0, 1), "table 1: float8 is set, but dtype is 8");
  second.dtype = ROWPOOL_FLOAT8;
  EXPECT_INVALID(create_with(0, 7), "table 1: float8.exponent_bits is 0");
  EXPECT_INVALID(create_with(8, 7), "table 1: float8.exponent_bits is 8");
  for (int16_t bits = 1; bits <= 7; ++bits) {
    const auto least = static_cast<int16_t>((1 << bits) - 127);
    EXPECT_EQ(create_with(bits, least), ROWPOOL_OK);
    EXPECT_EQ(create_with(bits, 119), ROWPOOL_OK);
    EXPECT_INVALID(create_with(bits, least - 1), "float8.exponent_bias is ", least - 1);
    EXPECT_INVALID(create_with(bits, 120), "float8.exponent_bias is 120");
  }
}

TEST_P(Descriptor, Remapping) {
  EXPECT_INVALID(with(second.remapping_size, -1, create), "table 1: remapping_size is -1");
  EXPECT_UNSUPPORTED(with(second.remapping_size, ROWPOOL_MAX_ROWS + 1, create),
                     "table 1: remapping_size is 4294967295");
  second.remapping_size = ROWPOOL_MAX_ROWS;
  EXPECT_EQ(create(), ROWPOOL_OK);
  EXPECT_INVALID(with(second.remapping_offset, -1, create), "table 1: remapping_offset is -1");
  EXPECT_UNSUPPORTED(with(second.remapping_offset, (int64_t{1} << 60) + 1, create), "the limit is ",
                     int64_t{1} << 60);
  EXPECT_UNSUPPORTED(with(second.remapping_offset, INT64_MAX, create), "remapping_offset is ",
                     INT64_MAX);
}

TEST_P(Descriptor, TablesMustNotOverlap) {
  EXPECT_INVALID(with(second.storage_offset, 158, create),
                 "table 1: storage_offset is 158, which overlaps table 0");
  EXPECT_INVALID(with(second.storage_offset, 0, create), "overlaps table 0");
  EXPECT_INVALID(with(tables.shapes[0].storage_offset, 236, create),
                 "table 0: storage_offset is 236, which overlaps table 1");
  EXPECT_EQ(with(tables.shapes[0].storage_offset, 240, create), ROWPOOL_OK);
  second.rows = 0;
  EXPECT_EQ(with(second.storage_offset, 16, create), ROWPOOL_OK);
}

TEST_P(Descriptor, Features) {
  int32_t& last = tables.model.feature_tables[2];
  EXPECT_INVALID(with(last, 2, create), "feature_tables[2] is 2; there are 2 tables");
  EXPECT_INVALID(with(last, -1, create), "feature_tables[2] is -1");
  EXPECT_INVALID(with(options.feature_tables, nullptr, create),
                 "num_features is 3, but feature_tables is NULL");
  EXPECT_INVALID(with(options.num_features, 0, create), "num_features is 0");
  EXPECT_UNSUPPORTED(with(options.num_features, ROWPOOL_MAX_FEATURES + 1, create),
                     "num_features is 1048577");

  const std::vector<int32_t> many(2048, 1);
  options.feature_tables = many.data();
  second.dim = ROWPOOL_MAX_DIM;
  // Every back end shares the limit, and a GPU would list millions of slices.
  if (GetParam().is_cpu()) {
    EXPECT_EQ(with(options.num_features, 2047, create), ROWPOOL_OK);
  }
  EXPECT_UNSUPPORTED(with(options.num_features, 2048, create), "the features' dims is 2147483648");
}

TEST_P(Descriptor, QuerySizes) {
  const rowpool_tables* handle = tables.handle.get();
  auto batch = sized<rowpool_batch>();
  auto sizes = sized<rowpool_tables_sizes>();
  const auto query = [&] { return rowpool_tables_query_sizes(handle, &batch, &sizes); };
  EXPECT_INVALID(with(handle, nullptr, query), "tables is NULL");
  expect_sized_input("batch", batch, [&](const rowpool_batch* given) {
    return rowpool_tables_query_sizes(handle, given, &sizes);
  });
  expect_sized_output<rowpool_tables_sizes>("sizes", [&](rowpool_tables_sizes* to) {
    return rowpool_tables_query_sizes(handle, &batch, to);
  });
  EXPECT_INVALID(with(batch.num_ids, -1, query), "num_ids is -1");
  EXPECT_INVALID(with(batch.batch_size, -1, query), "batch_size is -1");
  EXPECT_UNSUPPORTED(with(batch.num_ids, ROWPOOL_MAX_COUNT + 1, query), "num_ids is 2147418113");
  EXPECT_UNSUPPORTED(with(batch.batch_size, INT64_MAX, query), "batch_size is ", INT64_MAX);
  EXPECT_UNSUPPORTED(with(batch.batch_size, 1 << 30, query),
                     "features times batch_size is 3221225472");

  // At the limits, no size may wrap round.
  batch.batch_size = ROWPOOL_MAX_COUNT / 3;
  batch.num_ids = ROWPOOL_MAX_COUNT;
  ASSERT_EQ(query(), ROWPOOL_OK) << rowpool_last_error();
  EXPECT_GE(sizes.plan, ROWPOOL_MAX_COUNT);
  EXPECT_LT(sizes.forward_workspace | sizes.plan | sizes.plan_workspace, 64 * ROWPOOL_MAX_COUNT);
}

TEST_P(Descriptor, QuerySizesReadsNoArrayOfBlocks) {
  rowpool_blocks blocks{sizeof(blocks), 100, 2, nullptr, nullptr, 800};
  auto batch = sized<rowpool_batch>();
  batch.blocks = &blocks;
  auto sizes = sized<rowpool_tables_sizes>();
  const auto query = [&] {
    return rowpool_tables_query_sizes(tables.handle.get(), &batch, &sizes);
  };
  EXPECT_EQ(query(), ROWPOOL_OK) << rowpool_last_error();
  EXPECT_INVALID(with(blocks.parts, 0, query), "parts is 0");
  Grown grown(blocks);
  batch.blocks = &grown.known;
  EXPECT_EQ(query(), ROWPOOL_OK) << rowpool_last_error();
  EXPECT_UNSUPPORTED(with(grown.added, 1, query), lacks_field("blocks", grown.known));
}

// A plan's workspace may follow forward's in one buffer.
TEST_P(Descriptor, ForwardWorkspacesKeepTheirAlignment) {
  const Tables odd(GetParam(), {{{10, 7}}});
  auto batch = sized<rowpool_batch>();
  batch.batch_size = 3;
  batch.num_ids = 5;
  auto sizes = sized<rowpool_tables_sizes>();
  require_ok(rowpool_tables_query_sizes(odd.handle.get(), &batch, &sizes));
  EXPECT_EQ(sizes.forward_workspace % 16, 0);
  EXPECT_EQ(sizes.int8_forward_workspace % 16, 0);
}

TEST_P(Descriptor, QueryUpdateWorkspace) {
  const auto query = rowpool_tables_query_update_workspace;
  const rowpool_tables* handle = tables.handle.get();
  size_t bytes = 0;
  EXPECT_INVALID(query(nullptr, 1, 1, &bytes), "tables is NULL");
  EXPECT_INVALID(query(handle, 1, 1, nullptr), "bytes is NULL");
  EXPECT_INVALID(query(handle, 0, 1, &bytes), "num_pieces is 0");
  EXPECT_INVALID(query(handle, 1, -1, &bytes), "num_ids is -1");
  EXPECT_UNSUPPORTED(query(handle, ROWPOOL_MAX_COUNT + 1, 1, &bytes), "num_pieces is 2147418113");
  EXPECT_UNSUPPORTED(query(handle, INT64_MAX, 1, &bytes), "num_pieces is ", INT64_MAX);
  EXPECT_UNSUPPORTED(query(handle, 1, ROWPOOL_MAX_COUNT + 1, &bytes), "num_ids is 2147418113");
  ASSERT_EQ(query(handle, 2, ROWPOOL_MAX_COUNT, &bytes), ROWPOOL_OK) << rowpool_last_error();
  EXPECT_LT(bytes, 64 * ROWPOOL_MAX_COUNT);
}

}  // namespace
}  // namespace conformance

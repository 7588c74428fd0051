#include <algorithm>
#include <utility>
#include <vector>

#include "ops/arguments.h"
#include "ops/host_tables.h"
#include "ops/table_checks.h"

namespace rowpool {
namespace {

// Past any address space, and low enough that adding a table's bytes cannot overflow.
constexpr int64_t kMostOffset = int64_t{1} << 60;
constexpr int64_t kMostRowStride = int64_t{1} << 30;

uint32_t check_cached_rows(const rowpool_table& given) {
  require(given.cached_rows >= 0 && given.cached_rows <= given.rows, "cached_rows is ",
          given.cached_rows, "; it must be from 0 to the table's ", given.rows, " rows");
  return static_cast<uint32_t>(given.cached_rows);
}

void add_tables(const rowpool_tables_options& options, TableLayout& layout) {
  check_count(options.num_tables, 1, ROWPOOL_MAX_FEATURES, "num_tables");
  std::vector<uint32_t> cached_rows;
  for (int64_t index = 0; index < options.num_tables; ++index) {
    const rowpool_table given = read_struct(options.tables, "tables", index);
    const auto add = [&] {
      layout.tables.push_back(check_table(given, layout.total_rows));
      cached_rows.push_back(check_cached_rows(given));
    };
    within(add, "table ", index);
    Table& table = layout.tables.back();
    int64_t& elements = table.on_host ? layout.host_elements : layout.device_elements;
    int64_t& storage_bytes = table.on_host ? layout.host_storage_bytes : layout.storage_bytes;
    layout.has_host_tables |= table.on_host;
    table.first_element = elements;
    elements += int64_t{table.rows} * table.dim;
    layout.has_mixed_dims |= table.dim != layout.tables[0].dim;
    layout.has_mixed_types |= table.type != layout.tables[0].type;
    layout.total_rows += table.rows;
    layout.is_quantized |= table.coding.is_set();
    layout.widest_dim = std::max(layout.widest_dim, table.dim);
    storage_bytes = std::max(storage_bytes, table.row_offset(table.rows));
    layout.storage_alignment = std::max(layout.storage_alignment, table.alignment());
    layout.remapping_size =
        std::max(layout.remapping_size, table.remapping.offset + table.remapping.size);
  }
  share_out_cache(cached_rows, layout);
}

void check_tables_apart(const std::vector<Table>& tables, bool on_host) {
  std::vector<size_t> order;
  for (size_t index = 0; index < tables.size(); ++index) {
    if (tables[index].rows > 0 && tables[index].on_host == on_host) order.push_back(index);
  }
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return std::pair(tables[a].storage_offset, a) < std::pair(tables[b].storage_offset, b);
  });
  for (size_t rank = 1; rank < order.size(); ++rank) {
    const Table& before = tables[order[rank - 1]];
    const int64_t start = tables[order[rank]].storage_offset;
    require(before.row_offset(before.rows) <= start, "table ", order[rank], ": storage_offset is ",
            start, ", which overlaps table ", order[rank - 1], " (bytes ", before.storage_offset,
            " to ", before.row_offset(before.rows), ')');
  }
}

void add_features(const rowpool_tables_options& options, TableLayout& layout) {
  const bool mapped = options.feature_tables != nullptr;
  require(mapped || options.num_features == 0 || options.num_features == options.num_tables,
          "num_features is ", options.num_features, ", but feature_tables is NULL");
  const int64_t count = mapped ? options.num_features : options.num_tables;
  check_count(count, 1, ROWPOOL_MAX_FEATURES, "num_features");
  const bool pooled = layout.pooling != Pooling::kNone;
  int64_t columns = 0;
  for (int32_t index = 0; index < count; ++index) {
    const int32_t table = mapped ? options.feature_tables[index] : index;
    require(table >= 0 && table < options.num_tables, "feature_tables[", index, "] is ", table,
            "; there are ", options.num_tables, " tables");
    layout.features.push_back({table, static_cast<int32_t>(columns)});
    if (pooled) columns += layout.tables[table].dim;
    check_size(columns, "the sum of the features' dims");
  }
  layout.output_columns = pooled ? static_cast<int32_t>(columns) : layout.widest_dim;
}

}  // namespace

Table check_table(const rowpool_table& given, uint32_t first_key) {
  const Coding coding = check_coding(given.dtype, given.float8);
  require(coding.is_set() || (given.dtype >= ROWPOOL_FLOAT32 && given.dtype <= ROWPOOL_BFLOAT16),
          "dtype is ", given.dtype, "; it must be float32, float16, bfloat16 or a quantized type");
  check_count(given.rows, 0, ROWPOOL_MAX_ROWS, "rows");
  check_count(first_key + given.rows, 0, ROWPOOL_MAX_ROWS, "the sum of the rows so far");
  check_count(given.dim, 1, ROWPOOL_MAX_DIM, "dim");
  const FloatType type =
      coding.is_set() ? FloatType::kFloat32 : static_cast<FloatType>(given.dtype);
  Table table{
      0,     static_cast<uint32_t>(given.rows), first_key, static_cast<int32_t>(given.dim), 0, type,
      coding};

  const auto check_bytes = [&](int64_t bytes, int64_t least, int64_t most, const char* name) {
    require(check_count(bytes, least, most, name) % table.alignment() == 0, name, " is ", bytes,
            "; it must be a multiple of ", table.alignment());
    return bytes;
  };
  table.storage_offset = check_bytes(given.storage_offset, 0, kMostOffset, "storage_offset");
  table.stride =
      static_cast<uint32_t>(given.row_stride == 0 ? table.row_bytes()
                                                  : check_bytes(given.row_stride, table.row_bytes(),
                                                                kMostRowStride, "row_stride"));
  table.has_last_gap = true;
  table.frozen = given.frozen != 0;
  table.on_host = given.location == ROWPOOL_LOCATION_HOST;
  require(table.on_host || given.location == ROWPOOL_LOCATION_DEVICE, "location is ",
          given.location, "; it must be device or host");
  require(table.on_host || given.cached_rows == 0, "cached_rows is ", given.cached_rows,
          ", but the location is not host");

  if (check_count(given.remapping_size, 0, ROWPOOL_MAX_ROWS, "remapping_size") > 0) {
    table.remapping = {check_count(given.remapping_offset, 0, kMostOffset, "remapping_offset"),
                       static_cast<uint32_t>(given.remapping_size)};
  }
  return table;
}

TableLayout TableLayout::of(const Table& table, Pooling pooling) {
  TableLayout layout{{table},
                     {{0, 0}},
                     pooling,
                     table.rows,
                     table.dim,
                     table.dim,
                     table.row_offset(table.rows),
                     table.alignment()};
  layout.remapping_size = table.remapping.offset + table.remapping.size;
  layout.is_quantized = table.coding.is_set();
  return layout;
}

uint64_t fingerprint_of(const TableLayout& layout) {
  uint64_t hash = 0xCBF29CE484222325;  // The constants are FNV's.
  const auto absorb = [&](uint64_t value) { hash = (hash ^ value) * 0x100000001B3; };
  absorb(layout.tables.size());
  absorb((layout.pooling == Pooling::kNone ? 1 : 0) + (layout.repairs ? 2 : 0));
  for (const Table& table : layout.tables) {
    absorb((uint64_t{table.rows} * 2) + (table.frozen ? 1 : 0));
  }
  for (const Feature& feature : layout.features) absorb(feature.table);
  return hash;
}

TableLayout check_layout(const rowpool_tables_options& options) {
  require(options.pooling >= ROWPOOL_POOLING_SUM && options.pooling <= ROWPOOL_POOLING_NONE,
          "pooling is ", options.pooling, "; it must be sum, mean or none");
  require(options.bounds == ROWPOOL_BOUNDS_STRICT || options.bounds == ROWPOOL_BOUNDS_REPAIR,
          "bounds is ", options.bounds, "; it must be strict or repair");
  TableLayout layout{};
  layout.repairs = options.bounds == ROWPOOL_BOUNDS_REPAIR;
  layout.pooling = static_cast<Pooling>(options.pooling);
  add_tables(options, layout);
  for (const bool on_host : {false, true}) check_tables_apart(layout.tables, on_host);
  add_features(options, layout);
  return layout;
}

}  // namespace rowpool

#include <algorithm>
#include <utility>
#include <vector>

#include "ops/arguments.h"
#include "ops/table_checks.h"

namespace rowpool {
namespace {

// Past any address space, and low enough that adding a table's bytes cannot overflow.
constexpr int64_t kMostStorageOffset = int64_t{1} << 60;

Table check_table(const rowpool_table& table, uint32_t first_key) {
  const FloatType type = check_float_type(table.dtype, "dtype");
  check_count(table.rows, 0, ROWPOOL_MAX_ROWS, "rows");
  check_count(first_key + table.rows, 0, ROWPOOL_MAX_ROWS, "the sum of the rows so far");
  check_count(table.dim, 1, ROWPOOL_MAX_DIM, "dim");
  check_count(table.storage_offset, 0, kMostStorageOffset, "storage_offset");
  require(table.storage_offset % element_bytes(type) == 0, "storage_offset is ",
          table.storage_offset, "; it must be a multiple of ", element_bytes(type));
  return {table.storage_offset,
          static_cast<uint32_t>(table.rows),
          first_key,
          static_cast<int32_t>(table.dim),
          static_cast<uint32_t>(table.dim * element_bytes(type)),
          type};
}

void add_tables(const rowpool_tables_options& options, TableLayout& layout) {
  check_count(options.num_tables, 1, ROWPOOL_MAX_FEATURES, "num_tables");
  for (int64_t index = 0; index < options.num_tables; ++index) {
    const rowpool_table given = read_struct(options.tables, "tables", index);
    try {
      layout.tables.push_back(check_table(given, layout.total_rows));
    } catch (const Error& error) {
      fail(error.status(), "table ", index, ": ", error.what());
    }
    const Table& table = layout.tables.back();
    require(layout.pooling != Pooling::kNone || table.dim == layout.tables[0].dim, "table ", index,
            ": dim is ", table.dim, "; without pooling it must equal table 0's, ",
            layout.tables[0].dim);
    layout.total_rows += table.rows;
    layout.widest_dim = std::max(layout.widest_dim, table.dim);
    layout.storage_bytes = std::max(layout.storage_bytes, table.row_offset(table.rows));
    layout.storage_alignment = std::max(layout.storage_alignment, element_bytes(table.type));
  }
}

void check_tables_apart(const std::vector<Table>& tables) {
  std::vector<size_t> order;
  for (size_t index = 0; index < tables.size(); ++index) {
    if (tables[index].rows > 0) order.push_back(index);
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
    check_count(columns, 0, ROWPOOL_MAX_COUNT, "the sum of the features' dims");
  }
  layout.output_columns = pooled ? static_cast<int32_t>(columns) : layout.widest_dim;
}

}  // namespace

uint64_t fingerprint_of(const TableLayout& layout) {
  uint64_t hash = 0xCBF29CE484222325;  // The constants are FNV's.
  const auto absorb = [&](uint64_t value) { hash = (hash ^ value) * 0x100000001B3; };
  absorb(layout.tables.size());
  for (const Table& table : layout.tables) absorb(table.rows);
  for (const Feature& feature : layout.features) absorb(feature.table);
  return hash;
}

TableLayout check_layout(const rowpool_tables_options& options) {
  require(options.pooling >= ROWPOOL_POOLING_SUM && options.pooling <= ROWPOOL_POOLING_NONE,
          "pooling is ", options.pooling, "; it must be sum, mean or none");
  TableLayout layout{};
  layout.pooling = static_cast<Pooling>(options.pooling);
  add_tables(options, layout);
  check_tables_apart(layout.tables);
  add_features(options, layout);
  return layout;
}

}  // namespace rowpool

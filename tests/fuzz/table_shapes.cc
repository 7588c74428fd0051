#include "fuzz/table_shapes.h"

#include <algorithm>
#include <cmath>

namespace fuzz {

int64_t row_bytes(Trial& trial, rowpool_dtype dtype, int64_t dim) {
  int64_t bytes = 0;
  FUZZ_CALL(trial, {}, rowpool_row_bytes, dtype, dim, &bytes);
  return bytes;
}

rowpool_table choose_table(Trial& trial, rowpool_dtype dtype, int64_t dim, Extent first_byte,
                           bool serves) {
  Choices& choose = trial.choose;
  const int each = bytes_of(dtype);
  rowpool_table table{};
  table.rows = choose.number(choose.one_in(32) ? 0 : choose.length(1, 512));
  table.dim = choose.number(dim);
  table.dtype = dtype;
  table.float8 = choose.float8(dtype);
  const auto start = static_cast<int64_t>(std::ceil(std::min<Extent>(first_byte, 1LL << 60) / 16));
  table.storage_offset = choose.number((start * 16) + (choose.flip() ? each * choose.below(4) : 0));
  const int64_t bytes = row_bytes(trial, dtype, table.dim);
  table.row_stride = choose.number(choose.one_in(3) ? bytes + (each * choose.below(17)) : 0);
  if (serves && choose.one_in(3)) {
    table.remapping_offset = choose.number(choose.below(40));
    table.remapping_size = choose.number(choose.length(1, 64));
  }
  table.frozen = choose.option(choose.one_in(8) ? 1 : 0);
  table.location = choose.option(ROWPOOL_LOCATION_DEVICE);
  table.cached_rows = choose.number(0);
  return table;
}

Extent end_in_storage(Trial& trial, const rowpool_table& table) {
  const Extent stride =
      table.row_stride == 0 ? row_bytes(trial, table.dtype, table.dim) : table.row_stride;
  return std::max<Extent>(table.storage_offset + (table.rows * stride), 0);
}

Remapping choose_remapping(Trial& trial, const std::vector<rowpool_table>& tables) {
  Extent count = 0;
  int64_t rows = INT32_MAX;  // The tables' parts may overlap, so entries suit the smallest.
  for (const rowpool_table& table : tables) {
    if (table.remapping_size == 0) continue;
    count = std::max(count, Extent{1} * table.remapping_offset + table.remapping_size);
    rows = std::min(rows, table.rows);
  }
  const size_t bytes = trial.memory.claim(count * sizeof(int32_t));
  const Integers entries = trial.memory.ids(std::ceil(Extent{1} * bytes / sizeof(int32_t)), rows);
  return {static_cast<const int32_t*>(trial.memory.indices(entries, ROWPOOL_INT32)), bytes};
}

}  // namespace fuzz

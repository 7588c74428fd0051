#pragma once

#include "fuzz/trial.h"

// One rowpool_table, for a descriptor or for quantizing.
namespace fuzz {

// 0 if the library knows no such row.
int64_t row_bytes(Trial& trial, rowpool_dtype dtype, int64_t dim);

// It starts at `first_byte` of the storage or a little later. Only if it `serves` is it quantized
// or remapped.
rowpool_table choose_table(Trial& trial, rowpool_dtype dtype, int64_t dim, Extent first_byte,
                           bool serves);

Extent end_in_storage(Trial& trial, const rowpool_table& table);

// What its ids lie below.
inline int64_t count_ids(const rowpool_table& table) {
  return table.remapping_size == 0 ? table.rows : table.remapping_size;
}

struct Remapping {
  const int32_t* entries;
  size_t bytes;
};

Remapping choose_remapping(Trial& trial, const std::vector<rowpool_table>& tables);

}  // namespace fuzz

#pragma once

#include <cstdint>

#include "core/host_device.h"
#include "rowpool/rowpool.h"

namespace rowpool {

// In place of a row's number. No table has this many rows.
constexpr uint32_t kNoRow = UINT32_MAX;       // The id is left out, and that is no fault.
constexpr uint32_t kBadRow = UINT32_MAX - 1;  // The id is a fault, and reads as zeros.

ROWPOOL_HOST_DEVICE constexpr bool is_row(uint32_t row) { return row < kBadRow; }

// Which row an id names.
struct IdRule {
  // The ids outside the table that are no fault.
  enum class Strays : uint8_t { kPruned, kNone, kAll };

  int64_t first_id = 0;
  uint32_t padding_row = kNoRow;
  Strays strays = Strays::kPruned;

  [[nodiscard]] ROWPOOL_HOST_DEVICE uint32_t row_of(int64_t id, uint32_t rows) const {
    const uint32_t row = row_in_whole_table(static_cast<uint64_t>(id) - first_id, rows);
    return row == kBadRow && strays == Strays::kAll ? kNoRow : row;
  }

  // What a sparse gradient's entries name if no row has a gradient. An optimizer with momentum
  // moves any row that is named, but the padding row has none.
  [[nodiscard]] ROWPOOL_HOST_DEVICE uint32_t idle_row() const {
    return is_row(padding_row) ? padding_row : 0;
  }

  // The same as row_of in fewer instructions, for bags: their table is never part of a vocabulary.
  [[nodiscard]] ROWPOOL_HOST_DEVICE uint32_t row_in_whole_table(uint64_t id, uint32_t rows) const {
    const auto row = static_cast<uint32_t>(id);
    const bool pruned = strays == Strays::kPruned && id == static_cast<uint64_t>(ROWPOOL_PRUNED_ID);
    const uint32_t inside = row == padding_row ? kNoRow : row;
    const uint32_t outside = pruned ? kNoRow : kBadRow;
    return id < rows ? inside : outside;
  }
};

// The row that an entry of a remapping names.
ROWPOOL_HOST_DEVICE inline uint32_t row_of_entry(int32_t entry, uint32_t rows) {
  return IdRule{}.row_in_whole_table(int64_t{entry}, rows);
}

}  // namespace rowpool

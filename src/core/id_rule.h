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
    const uint64_t row = static_cast<uint64_t>(id) - static_cast<uint64_t>(first_id);
    const auto low = static_cast<uint32_t>(row);
    if (row < rows) return low == padding_row ? kNoRow : low;
    const bool harmless =
        strays == Strays::kAll || (strays == Strays::kPruned && id == ROWPOOL_PRUNED_ID);
    return harmless ? kNoRow : kBadRow;
  }
};

}  // namespace rowpool

#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/batch_checks.h"
#include "gpu/primitives/formats.h"
#include "gpu/primitives/lane_group.h"
#include "gpu/tuning/tables.h"

namespace rowpool::gpu {

// As many columns of one feature as a lane group covers. Most features are one slice; the slices
// of a wider one are pooled independently.
struct alignas(16) Slice {
  int64_t storage_offset;  // Of row 0.
  uint32_t rows;
  int32_t row_bytes;
  int32_t first_byte;  // Within a row.
  int32_t first_output_column;
  int32_t feature;
  int32_t table;

  ROWPOOL_HOST_DEVICE static Slice of(const Table& table, const Feature& feature,
                                      int32_t feature_index, int32_t first_byte) {
    return {table.storage_offset,
            table.rows,
            table.row_bytes(),
            first_byte,
            feature.first_column + (first_byte / element_bytes(table.type)),
            feature_index,
            feature.table};
  }
};

// One lane's view of a slice: it turns ids into its 16 bytes of their rows, and adds those up.
// With kWide, every row of the table is aligned to 16 bytes.
template <class Format, bool kWeighted, bool kWide>
class RowReader {
 public:
  static constexpr int kElements = kPieceBytes / 4 * Format::kPerWord;
  // Narrow loads take more registers each.
  static constexpr int kInFlight = kWide ? kRowsInFlight : 2;
  using RowPiece = Piece<Format, kElements>;
  using Sum = Floats<kElements>;

  struct Loaded {
    RowPiece piece;
    float weight;

    ROWPOOL_DEVICE void add_to(Sum& sum) const { piece.add_to(sum, kWeighted ? weight : 1.0F); }
  };

  ROWPOOL_DEVICE RowReader(const Batch& batch, const std::byte* storage, const Slice& slice,
                           LaneGroup group)
      : batch_(batch),
        slice_(slice),
        group_(group),
        // An idle lane repeats the loads of the first, which spares every load a test.
        first_row_(storage + slice.storage_offset +
                   (elements_left() > 0 ? first_byte() : slice.first_byte)) {}

  // The elements from this lane's first to the row's end; below 1 if the lane is idle.
  [[nodiscard]] ROWPOOL_DEVICE int elements_left() const {
    return (slice_.row_bytes - first_byte()) >> ceil_log2(RowPiece::kElementBytes);
  }

  [[nodiscard]] ROWPOOL_DEVICE int32_t output_column() const {
    return slice_.first_output_column + (group_.lane() * kElements);
  }

  [[nodiscard]] ROWPOOL_DEVICE bool saw_bad_id() const { return saw_bad_id_; }

  ROWPOOL_DEVICE uint32_t row_at(uint32_t position, uint32_t end) {
    const int64_t id = position < end ? load_index(batch_.ids, position) : ROWPOOL_PRUNED_ID;
    saw_bad_id_ |= is_bad(id, slice_.rows);
    return row_of(id, slice_.rows);
  }

  // Zeros for kNoRow, whose weight is not read: it may lie past the buffer, or be NaN.
  [[nodiscard]] ROWPOOL_DEVICE Loaded load(uint32_t row, uint32_t position) const {
    const std::byte* at = address_of(first_row_, row, slice_.row_bytes);
    const int count = kWide ? kElements : elements_left();
    Loaded loaded{RowPiece::template load<ReadOnly, kWide>(at, row == kNoRow ? 0 : count), 0};
    if (kWeighted && row != kNoRow) loaded.weight = load_read_only(batch_.weights + position);
    return loaded;
  }

  // Adds the rows of `ids` in order. The whole warp calls it, each group with its own range.
  ROWPOOL_DEVICE Sum sum(Range ids) {
    Sum total{};
    if (group_.size() < kInFlight) {
      ROWPOOL_NO_UNROLL
      for (uint32_t first = ids.begin; first < ids.end; first += kInFlight) {
        add_rows(total, first, [&](int i) { return row_at(first + i, ids.end); });
      }
      return total;
    }
    // Each lane fetches and checks one id for the group.
    for (uint32_t first = ids.begin; any_in_warp(first < ids.end); first += group_.size()) {
      const uint32_t own_row = row_at(first + group_.lane(), ids.end);
      int lane = 0;
      ROWPOOL_NO_UNROLL
      do {
        add_rows(total, first + lane, [&](int i) { return group_.read(own_row, lane + i); });
        lane += kInFlight;
      } while (lane < group_.size() && any_in_warp(first + lane < ids.end));
    }
    return total;
  }

  // After sum(ids), by the whole warp. Finding the bad ids again keeps reporting out of the loop.
  ROWPOOL_DEVICE void report_bad_ids(Range ids, const FaultSink& faults) {
    if (!any_in_warp(saw_bad_id_) || slice_.first_byte != 0) return;
    saw_bad_id_ = false;
    uint32_t count = 0;
    uint32_t first_bad = 0;
    ROWPOOL_NO_UNROLL
    for (uint32_t position = ids.begin + group_.lane(); position < ids.end;
         position += group_.size()) {
      if (is_bad(load_index(batch_.ids, position), slice_.rows) && count++ == 0) {
        first_bad = position;
      }
    }
    if (count == 0) return;
    faults.report({ROWPOOL_OPERATOR_TABLES_FORWARD, ROWPOOL_FAULT_ID, slice_.table, first_bad,
                   load_index(batch_.ids, first_bad), slice_.rows},
                  count);
  }

 private:
  [[nodiscard]] ROWPOOL_DEVICE int first_byte() const {
    return slice_.first_byte + (group_.lane() * kPieceBytes);
  }

  template <class RowAt>
  ROWPOOL_DEVICE void add_rows(Sum& total, uint32_t first, const RowAt& nth_row) const {
    uint32_t rows[kInFlight];
    ROWPOOL_UNROLL
    for (int i = 0; i < kInFlight; ++i) rows[i] = nth_row(i);
    Loaded loaded[kInFlight];
    ROWPOOL_UNROLL
    for (int i = 0; i < kInFlight; ++i) loaded[i] = load(rows[i], first + i);
    ROWPOOL_UNROLL
    for (const Loaded& row : loaded) row.add_to(total);
  }

  const Batch& batch_;
  const Slice& slice_;
  LaneGroup group_;
  const std::byte* first_row_;
  bool saw_bad_id_ = false;
};

ROWPOOL_DEVICE bool has_wide_rows(const std::byte* storage, const Slice& slice) {
  return is_multiple(storage + slice.storage_offset, slice.row_bytes, kPieceBytes);
}

}  // namespace rowpool::gpu

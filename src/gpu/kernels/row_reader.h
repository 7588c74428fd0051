#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/batch_checks.h"
#include "gpu/kernels/combiners.h"
#include "gpu/primitives/lane_group.h"

namespace rowpool::gpu {

// As many columns of one feature as a lane group covers. Most features are one slice; the slices
// of a wider one are pooled independently.
struct alignas(16) Slice {
  int64_t storage_offset;  // Of its part of row 0.
  uint32_t rows;
  uint32_t stride;
  int32_t first_byte;  // Within a row.
  int32_t bytes_left;  // From there to the row's end.
  int32_t first_output_column;
  int32_t feature;

  ROWPOOL_HOST_DEVICE static Slice of(const Table& table, const Feature& feature,
                                      int32_t feature_index, int32_t first_byte) {
    return {table.storage_offset + first_byte,
            table.rows,
            table.stride,
            first_byte,
            table.row_bytes() - first_byte,
            feature.first_column + (first_byte / element_bytes(table.type)),
            feature_index};
  }

  [[nodiscard]] ROWPOOL_DEVICE bool is_wide(const std::byte* storage) const {
    return is_multiple(storage + storage_offset,
                       bytes_left | static_cast<int>(stride % kPieceBytes), kPieceBytes);
  }
};

// One lane's view of a slice: it turns ids into its 16 bytes of their rows, and combines those.
// With kWide, the slice is_wide.
template <class RowCombiner, bool kWide>
class RowReader {
 public:
  using Combiner = RowCombiner;
  using Format = typename Combiner::Format;
  using Loaded = LoadedRow<Format>;
  static constexpr int kElements = kPieceElements<Format>;
  // Narrow loads take more registers each.
  static constexpr int kInFlight = kWide ? kRowsInFlight : 2;

  ROWPOOL_DEVICE RowReader(const Batch& batch, const std::byte* storage, const Slice& slice,
                           LaneGroup group)
      : batch_(batch),
        slice_(slice),
        group_(group),
        // An idle lane repeats the loads of the first, which spares every load a test.
        first_row_(storage + slice.storage_offset + (elements_left() > 0 ? lane_byte() : 0)) {}

  // The elements from this lane's first to the row's end; below 1 if the lane is idle.
  [[nodiscard]] ROWPOOL_DEVICE int elements_left() const {
    return (slice_.bytes_left - lane_byte()) >> ceil_log2(element_bytes(Format::kType));
  }

  [[nodiscard]] ROWPOOL_DEVICE int32_t output_column() const {
    return slice_.first_output_column + (group_.lane() * kElements);
  }

  [[nodiscard]] ROWPOOL_DEVICE bool saw_bad_id() const { return saw_bad_id_; }

  ROWPOOL_DEVICE uint32_t row_at(uint32_t position, uint32_t end) {
    const int64_t id = position < end ? load_index(batch_.ids, position) : 0;
    const uint32_t row = position < end ? batch_.rule.row_in_whole_table(id, slice_.rows) : kNoRow;
    saw_bad_id_ |= row == kBadRow;
    return row;
  }

  // The weight is read only for a row: otherwise it may lie past the buffer, or be NaN.
  [[nodiscard]] ROWPOOL_DEVICE Loaded load(uint32_t row, uint32_t position) const {
    const std::byte* at = address_of(first_row_, row, slice_.stride);
    const int count = kWide ? kElements : elements_left();
    Loaded loaded{
        Piece<Format, kElements>::template load<ReadOnly, kWide>(at, is_row(row) ? count : 0), 0,
        row, position};
    if (Combiner::kWeighted && is_row(row)) {
      using Scalar = typename Format::Scalar;
      loaded.weight = load_read_only(static_cast<const Scalar*>(batch_.weights) + position);
    }
    return loaded;
  }

  // Takes the rows of `ids` in order. The whole warp calls it, each group with its own range.
  ROWPOOL_DEVICE Combiner combine(Range ids) {
    Combiner total{};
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

  // After combine(ids), by the whole warp. Finding the bad ids again keeps reporting out of the
  // loop. report(position, count) gets this lane's first one and their number.
  template <class Report>
  ROWPOOL_DEVICE void report_bad_ids(Range ids, const Report& report) {
    if (!any_in_warp(saw_bad_id_) || slice_.first_byte != 0) return;
    uint32_t count = 0;
    uint32_t first_bad = 0;
    ROWPOOL_NO_UNROLL
    for (uint32_t position = ids.begin + group_.lane(); position < ids.end;
         position += group_.size()) {
      if (row_at(position, ids.end) == kBadRow && count++ == 0) first_bad = position;
    }
    saw_bad_id_ = false;
    if (count > 0) report(first_bad, count);
  }

 private:
  [[nodiscard]] ROWPOOL_DEVICE int lane_byte() const { return group_.lane() * kPieceBytes; }

  template <class RowAt>
  ROWPOOL_DEVICE void add_rows(Combiner& total, uint32_t first, const RowAt& nth_row) const {
    uint32_t rows[kInFlight];
    ROWPOOL_UNROLL
    for (int i = 0; i < kInFlight; ++i) rows[i] = nth_row(i);
    Loaded loaded[kInFlight];
    ROWPOOL_UNROLL
    for (int i = 0; i < kInFlight; ++i) loaded[i] = load(rows[i], first + i);
    ROWPOOL_UNROLL
    for (const Loaded& row : loaded) total.add(row);
  }

  const Batch& batch_;
  const Slice& slice_;
  LaneGroup group_;
  const std::byte* first_row_;
  bool saw_bad_id_ = false;
};

}  // namespace rowpool::gpu

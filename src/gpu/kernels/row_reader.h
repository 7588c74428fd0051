#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/batch_checks.h"
#include "gpu/kernels/combiners.h"
#include "gpu/kernels/pool_args.h"
#include "gpu/primitives/lane_group.h"

namespace rowpool::gpu {

// One lane's view of a slice: it turns ids into its piece of their rows, and combines those.
template <class Combiner>
class RowReader {
 public:
  using Family = typename Combiner::Family;
  using Scalar = typename Family::Scalar;

  ROWPOOL_DEVICE RowReader(const Batch& batch, const std::byte* storage,
                           const SliceOf<Family>& slice, LaneGroup group)
      : batch_(batch),
        slice_(slice),
        group_(group),
        first_row_(offset_by(storage, slice.storage_offset)),
        plain_ids_(remaps() ? 0 : smaller(slice.rows, batch.rule.padding_row)) {}

  [[nodiscard]] ROWPOOL_DEVICE bool is_wide() const {
    return Combiner::kHasWideLoop && slice_.row_type.is_wide(first_row_);
  }

  [[nodiscard]] ROWPOOL_DEVICE bool saw_bad_id() const { return saw_bad_id_; }

  // The rows of the ids from `first`, as Batch::resolve gives them, or as HostSlice numbers those
  // that are cached. Reporting is left for later.
  template <int kCount>
  ROWPOOL_DEVICE Words<kCount> rows_at(uint32_t first, uint32_t end) {
    Words<kCount> rows = resolve<kCount>(first, end);
    if constexpr (Family::kHasHostTables) {
      const Directory directory = slice_.directory;
      ROWPOOL_UNROLL
      for (uint32_t& row : rows.at) {
        const uint32_t slot = is_row(row) ? directory.slot_of(row) : directory.slots;
        if (slot < directory.slots) row = slice_.rows + slot;
      }
    }
    return rows;
  }

  // Takes the rows of `ids` in order. The whole warp calls it, each group with its own range.
  ROWPOOL_DEVICE Combiner combine(Range ids) {
    const auto in_format = [&](auto row) { return combine_as<decltype(row)>(ids); };
    if constexpr (Combiner::kHasWideLoop) {
      if (is_wide()) return Family::template visit<true>(slice_.row_type, in_format);
    }
    if constexpr (Combiner::kHasWideLoop && !Family::kServes) {
      return Family::visit_narrow(slice_, first_row_, in_format);
    } else {
      return Family::template visit<false>(slice_.row_type, in_format);
    }
  }

  // For a slice that is_wide: result i is that of a bag with just the id of the group's lane i.
  ROWPOOL_DEVICE void combine_singly(uint32_t own_row, uint32_t own_position,
                                     Combiner (&results)[kRowsInFlight]) const {
    Family::template visit<true>(slice_.row_type, [&](auto row) {
      using Row = decltype(row);
      const RowLoader<Row> load = make_loader<Row>();
      LoadedRow<Row, Scalar> loaded[kRowsInFlight];
      ROWPOOL_UNROLL
      for (int i = 0; i < kRowsInFlight; ++i) {
        loaded[i] = load(group_.read(own_row, i), group_.read(own_position, i));
      }
      ROWPOOL_UNROLL
      for (int i = 0; i < kRowsInFlight; ++i) {
        CombinerOf<Combiner, Row> total{};
        total.add(loaded[i]);
        results[i] = static_cast<Combiner>(total);
      }
    });
  }

 private:
  // Holds in registers what the loads need of the slice.
  template <class Row>
  struct RowLoader {
    PieceAddress first;  // In row 0.
    uint32_t stride;
    const Scalar* weights;
    const SliceOf<Family>& slice;

    ROWPOOL_DEVICE LoadedRow<Row, Scalar> operator()(uint32_t row, uint32_t position) const {
      PieceAddress at = first;
      at.elements = address_of(first.elements, row, stride);
      if constexpr (Family::kHasHostTables) {
        if (row >= slice.rows) at.elements = offset_by(at.elements, slice.to_cache);
      }
      at.is_present = is_row(row);
      // The weight is read only for a row: otherwise it may lie past the buffer, or be NaN.
      const bool has_weight = Combiner::kWeighted && is_row(row);
      return {Row::load(at), has_weight ? weight_at(position) : 0, row, position};
    }

    [[nodiscard]] ROWPOOL_DEVICE Scalar weight_at(uint32_t position) const {
      return Family::kHasBlocks && weights == nullptr ? 1 : load_read_only(weights + position);
    }
  };

  template <class Row>
  [[nodiscard]] ROWPOOL_DEVICE RowLoader<Row> make_loader() const {
    // An idle lane repeats the loads of the first, which spares every load a test.
    const int own_column = known_late(group_.lane()) * Family::kColumns;
    const int column = own_column < slice_.columns_left ? own_column : 0;
    const int byte = column * Row::kBits / 8;
    return {{offset_by(first_row_, byte), slice_.scales_offset - byte, slice_.columns_left - column,
             slice_.row_type.coding, true},
            slice_.stride,
            static_cast<const Scalar*>(batch_.weights),
            slice_};
  }

  template <int kCount>
  ROWPOOL_DEVICE Words<kCount> resolve(uint32_t first, uint32_t end) {
    int64_t ids[kCount];
    load_indices(batch_.ids, first, end, ids);
    Words<kCount> rows;
    bool are_plain = true;
    ROWPOOL_UNROLL
    for (int i = 0; i < kCount; ++i) {
      are_plain &= static_cast<uint64_t>(ids[i]) < plain_ids_;
      rows.at[i] = first + i < end ? static_cast<uint32_t>(ids[i]) : kNoRow;
    }
    if (are_plain) return rows;

    const uint32_t limit = remaps() ? slice_.remapping.size : slice_.rows;
    ROWPOOL_UNROLL
    for (int i = 0; i < kCount; ++i) {
      rows.at[i] =
          accept(first + i < end ? batch_.rule.row_in_whole_table(ids[i], limit) : kNoRow, limit);
    }
    if (remaps()) remap(rows);
    return rows;
  }

  [[nodiscard]] ROWPOOL_DEVICE bool remaps() const {
    return Family::kServes && slice_.remapping.size != 0;
  }

  ROWPOOL_DEVICE uint32_t accept(uint32_t row, uint32_t limit) {
    saw_bad_id_ |= row == kBadRow;
    return Family::kServes ? batch_.repaired(row, limit) : row;
  }

  template <int kCount>
  ROWPOOL_DEVICE void remap(Words<kCount>& rows) {
    const int32_t* part = batch_.remapping + slice_.remapping.offset;
    int32_t entries[kCount];
    ROWPOOL_UNROLL
    for (int i = 0; i < kCount; ++i) {
      entries[i] = is_row(rows.at[i]) ? load_read_only(part + rows.at[i]) : ROWPOOL_PRUNED_ID;
    }
    ROWPOOL_UNROLL
    for (int i = 0; i < kCount; ++i) {
      rows.at[i] = accept(row_of_entry(entries[i], slice_.rows), slice_.rows);
    }
  }

  template <class Row>
  ROWPOOL_DEVICE Combiner combine_as(Range ids) {
    constexpr int kInFlight = Row::kInFlight;
    const RowLoader<Row> load = make_loader<Row>();
    CombinerOf<Combiner, Row> total{};
    const auto add_rows = [&](uint32_t first, const Words<kInFlight>& rows) {
      LoadedRow<Row, Scalar> loaded[kInFlight];
      ROWPOOL_UNROLL
      for (int i = 0; i < kInFlight; ++i) loaded[i] = load(rows.at[i], first + i);
      ROWPOOL_UNROLL
      for (const auto& row : loaded) total.add(row);
    };
    if (group_.size() < kInFlight) {
      ROWPOOL_NO_UNROLL
      for (uint32_t first = ids.begin; first < ids.end; first += kInFlight) {
        add_rows(first, rows_at<kInFlight>(first, ids.end));
      }
      return static_cast<Combiner>(total);
    }
    // Each lane fetches and checks one id for the group.
    for (uint32_t first = ids.begin; any_in_warp(first < ids.end); first += group_.size()) {
      const uint32_t own_row = rows_at<1>(first + group_.lane(), ids.end).at[0];
      int lane = 0;
      ROWPOOL_NO_UNROLL
      do {
        Words<kInFlight> rows;
        ROWPOOL_UNROLL
        for (int i = 0; i < kInFlight; ++i) rows.at[i] = group_.read(own_row, lane + i);
        add_rows(first + lane, rows);
        lane += kInFlight;
      } while (lane < group_.size() && any_in_warp(first + lane < ids.end));
    }
    return static_cast<Combiner>(total);
  }

  const Batch& batch_;
  const SliceOf<Family>& slice_;
  LaneGroup group_;
  const std::byte* first_row_;
  uint32_t plain_ids_;  // Those below it name the row of their own number.
  bool saw_bad_id_ = false;
};

}  // namespace rowpool::gpu

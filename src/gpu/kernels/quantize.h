#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gpu/kernels/batch_checks.h"
#include "gpu/kernels/grouping.h"
#include "gpu/kernels/output_rows.h"
#include "gpu/primitives/code_writer.h"

// A lane group reads a row of values for its extent, and then, if it is wider than the group, again
// for its codes.
namespace rowpool::gpu {

// One lane's view of a row of values.
class ValueRow {
 public:
  // A group with no row passes a `dim` of 0.
  ROWPOOL_DEVICE ValueRow(LaneGroup group, const std::byte* data, FloatType type,
                          int64_t column_stride, int32_t dim)
      : group_(group), data_(data), column_stride_(column_stride), dim_(dim), type_(type) {}

  // The whole warp calls it.
  ROWPOOL_DEVICE Extent find_extent() {
    Extent own;
    const int32_t step = group_.size() * kServedColumns;
    // Backwards, so that the lane still has its first piece afterwards.
    for (int32_t start = (dim_ - 1) & -step; start >= 0; start -= step) {
      const int32_t column = start + (group_.lane() * kServedColumns);
      if (column >= dim_) continue;
      load(column);
      widen(own, values_, dim_ - column);
    }
    return extent_of_row(group_, own);
  }

  // After find_extent.
  template <class Visitor>
  ROWPOOL_DEVICE void for_each_piece(const Visitor& visit) {
    for (int32_t column = group_.lane() * kServedColumns; column < dim_;) {
      visit(column, values_);
      column += group_.size() * kServedColumns;
      if (column < dim_) load(column);
    }
  }

 private:
  ROWPOOL_DEVICE void load(int32_t column) {
    const int count = known_late(dim_ - column);
    switch_format<float>(type_, [&](auto format) {
      using Stored = Piece<decltype(format), kServedColumns>;
      using Element = std::conditional_t<Stored::kElementBytes == 4, uint32_t, uint16_t>;
      const int64_t step = column_stride_ * Stored::kElementBytes;
      const std::byte* at = data_ + (column * step);
      if (column_stride_ == 1) {
        values_ = Stored::template load<ReadOnly>(at, count).decode();
        return;
      }
      ROWPOOL_UNROLL
      for (int i = 0; i < kServedColumns; ++i) {
        const uint32_t word = i < count ? ReadOnly::load<Element>(at + (i * step)) : 0;
        values_.at[i] = decltype(format)::decode(&word, 0);
      }
    });
  }

  LaneGroup group_;
  const std::byte* data_;
  int64_t column_stride_;
  int32_t dim_;
  FloatType type_;
  ServedValues values_{};
};

struct QuantizeArgs {
  QuantizeProblem problem;
  Table table;
  const Entry* entries;  // The plan's, or null without ids.
  int64_t count;
  FaultSink faults;
  int32_t lanes_log2;
};

ROWPOOL_DEVICE float round_to(FloatType type, float value) {
  const uint32_t word =
      type == FloatType::kFloat16 ? pack_float16(value, 0) : pack_bfloat16(value, 0);
  if (type == FloatType::kFloat32) return value;
  return type == FloatType::kFloat16 ? Float16::decode(&word, 0) : BFloat16::decode(&word, 0);
}

template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void quantize_rows(const QuantizeArgs args) {
  const QuantizeProblem& problem = args.problem;
  const Table& table = args.table;
  const LaneGroup group(args.lanes_log2);
  const int64_t entry = (int64_t{block_index()} * group.count_in(kThreads)) + group.index();
  const bool replaces = args.entries != nullptr;
  bool acts = entry < args.count;
  auto row = static_cast<uint32_t>(acts ? entry : 0);
  uint32_t position = row;
  if (replaces && acts) {
    row = args.entries[entry].key;
    position = args.entries[entry].position;
    acts = row != kNoKey && (entry + 1 == args.count || args.entries[entry + 1].key != row);
  }
  ValueRow source(group,
                  problem.values + (position * problem.row_stride * element_bytes(problem.type)),
                  problem.type, problem.column_stride, acts ? table.dim : 0);
  const Extent extent = source.find_extent();
  if (!acts) return;

  const bool has_scales = table.coding.scales_bytes() > 0;
  RowScales scales{};
  if (has_scales) {
    scales = RowScales::of(extent, table.coding, problem.recipe,
                           [](float value) { return round_to(FloatType::kFloat16, value); });
  }
  const bool fits = scales.can_be_stored() && is_finite(round_to(table.type, extent.low())) &&
                    is_finite(round_to(table.type, extent.high()));
  if (!fits) {
    if (group.lane() == 0) {
      const auto kind = extent.is_finite() ? ROWPOOL_FAULT_RANGE : ROWPOOL_FAULT_NOT_FINITE;
      args.faults.report({ROWPOOL_OPERATOR_QUANTIZE, kind, 0, position, 0, table.rows});
    }
    if (replaces) return;
    scales = {};
  }

  const CodeWriter writer{problem.storage + table.row_offset(row), table.dim, table.coding};
  source.for_each_piece([&](int32_t column, const ServedValues& given) {
    const ServedValues values = fits ? given : ServedValues{};
    if (has_scales) {
      writer.store_codes(column, values, scales);
    } else if (table.coding.is_set()) {
      writer.store_codes(column, values, Float8(table.coding));
    } else {
      store_as<WriteOnce>(table.type, writer.row + (int64_t{column} * element_bytes(table.type)),
                          table.dim - column, values);
    }
  });
  if (has_scales && group.lane() == 0) writer.store_scales(scales);
}

// For an int8 output that forward could not write itself, and so left in float32.
struct QuantizeResultsArgs {
  DeviceLayout layout;
  Matrix<std::byte> results;
  OutputRows output;
  int64_t count;    // Rows times per_row.
  int32_t per_row;  // The features, or 1 without pooling.
  int32_t lanes_log2;
};

template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void quantize_results(const QuantizeResultsArgs args) {
  const LaneGroup group(args.lanes_log2);
  const int64_t next = (int64_t{block_index()} * group.count_in(kThreads)) + group.index();
  const auto result = static_cast<int32_t>(smaller(next, args.count - 1));
  const int32_t row = result / args.per_row;
  const int32_t index = result % args.per_row;
  const Feature feature = args.layout.feature(index);
  const int32_t dim = next < args.count ? args.layout.table(feature.table).dim : 0;
  ValueRow source(group, args.results.at(row, feature.first_column), FloatType::kFloat32, 1, dim);
  const RowScales scales = int8_output_scales(source.find_extent());
  const CodeWriter writer{args.output.int8_result(row, index, feature.first_column), dim,
                          int8_output_coding()};
  source.for_each_piece([&](int32_t column, const ServedValues& values) {
    writer.store_codes(column, values, scales);
    if (column == 0) writer.store_scales(scales);
  });
}

}  // namespace rowpool::gpu

#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/batch_checks.h"
#include "gpu/kernels/output_rows.h"
#include "gpu/primitives/code_writer.h"

// A lane group reads a row of values twice: for its extent, and then for its codes.
namespace rowpool::gpu {

struct ValueRow {
  const std::byte* data;
  int64_t column_stride;
  int32_t dim;  // 0 for a group with no row.
  FloatType type;

  [[nodiscard]] ROWPOOL_DEVICE ServedValues load(int32_t column) const {
    const int64_t step = column_stride * element_bytes(type);
    const int each = column_stride == 1 ? kQuad : 1;
    ServedValues values;
    Quad<float> quad{};
    ROWPOOL_UNROLL
    for (int i = 0; i < kServedColumns; ++i) {
      const int count = smaller(dim - column - i, each);
      if (i % kQuad == 0 || each == 1) {
        quad =
            AnyQuad<float>::load<ReadOnly>(type, data + ((column + i) * step), count).decode(type);
      }
      values.at[i] = each == 1 ? quad.at[0] : quad.at[i % kQuad];
    }
    return values;
  }

  template <class Visitor>
  ROWPOOL_DEVICE void for_each_piece(LaneGroup group, const Visitor& visit) const {
    for (int32_t column = group.lane() * kServedColumns; column < dim;
         column += group.size() * kServedColumns) {
      visit(column, load(column));
    }
  }

  // The whole warp calls it.
  [[nodiscard]] ROWPOOL_DEVICE Extent extent(LaneGroup group) const {
    Extent own;
    for_each_piece(group, [&](int32_t column, const ServedValues& values) {
      widen(own, values, dim - column);
    });
    return extent_of_row(group, own);
  }
};

struct QuantizeArgs {
  QuantizeProblem problem;
  Table table;
  // Null without ids. Else the plan's: each id's row and position, sorted by both.
  const uint32_t* rows;
  const uint32_t* positions;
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
  const bool replaces = args.rows != nullptr;
  bool acts = entry < args.count;
  auto row = static_cast<uint32_t>(acts ? entry : 0);
  uint32_t position = row;
  if (replaces && acts) {
    row = args.rows[entry];
    position = args.positions[entry];
    acts = row != table.rows && (entry + 1 == args.count || args.rows[entry + 1] != row);
  }
  const ValueRow source{
      problem.values + (position * problem.row_stride * element_bytes(problem.type)),
      problem.column_stride, acts ? table.dim : 0, problem.type};
  const Extent extent = source.extent(group);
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
  source.for_each_piece(group, [&](int32_t column, const ServedValues& given) {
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
  const ValueRow source{args.results.at(row, feature.first_column), 1, dim, FloatType::kFloat32};
  const RowScales scales = int8_output_scales(source.extent(group));
  const CodeWriter writer{args.output.int8_result(row, index, feature.first_column), dim,
                          int8_output_coding()};
  source.for_each_piece(group, [&](int32_t column, const ServedValues& values) {
    writer.store_codes(column, values, scales);
    if (column == 0) writer.store_scales(scales);
  });
}

}  // namespace rowpool::gpu

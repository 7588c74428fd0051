#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/primitives/row_formats.h"
#include "ops/tables.h"

namespace rowpool::gpu {

// What chooses a table's row format.
struct alignas(8) RowType {
  Coding coding;
  FloatType type;
  // The wide loads need rows at a multiple of this. 0 if their length or stride rules them out.
  uint8_t wide_alignment;

  ROWPOOL_HOST_DEVICE static RowType of(const Table& table) {
    const Coding coding = table.coding;
    const uint8_t unit = coding.is_set() ? 4 : kPieceBytes;
    const bool ends_in_gap = table.has_last_gap && coding.codes < Codes::kInt8Back;
    const uint32_t lengths = table.stride | (ends_in_gap ? 0 : table.row_bytes());
    return {coding, table.type, (lengths & (unit - 1)) == 0 ? unit : uint8_t{0}};
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE bool has_format_of(RowType other) const {
    return type == other.type && coding.codes == other.coding.codes &&
           coding.exponent_bits == other.coding.exponent_bits &&
           coding.exponent_bias == other.coding.exponent_bias;
  }

  // With an alignment of 0, no address passes.
  [[nodiscard]] ROWPOOL_HOST_DEVICE bool is_wide(const std::byte* first_row) const {
    return (reinterpret_cast<uintptr_t>(first_row) & (uintptr_t{wide_alignment} - 1)) == 0;
  }
};

// As many columns of one feature as a lane group covers. Most features are one slice; the slices
// of a wider one are pooled independently.
struct alignas(16) Slice {
  int64_t storage_offset;  // Of its part of row 0.
  uint32_t rows;
  uint32_t stride;
  int32_t first_column;
  int32_t columns_left;  // From there to the row's end.
  int32_t first_output_column;
  int32_t feature;
  RowType row_type;
  int32_t scales_offset;  // From storage_offset.
  Remapping remapping;

  ROWPOOL_HOST_DEVICE static Slice of(const Table& table, const Feature& feature,
                                      int32_t feature_index, int32_t first_column) {
    const Coding coding = table.coding;
    const int32_t first_byte = coding.is_set()
                                   ? coding.codes_offset() + coding.codes_bytes(first_column)
                                   : first_column * element_bytes(table.type);
    return {
        table.storage_offset + first_byte,
        table.rows,
        table.stride,
        first_column,
        table.dim - first_column,
        feature.first_column + first_column,
        feature_index,
        RowType::of(table),
        coding.scales_offset(table.dim) - first_byte,
        kCopiesByField ? Remapping{table.remapping.offset, table.remapping.size} : table.remapping};
  }
};

// A family is the row formats of one kernel. visit<kWide>(type, visitor) calls visitor(Row{}) with
// the format of a table. All of them give a lane the same number of columns.

// Tables of one floating-point type, which needs the fewest registers.
template <class Format>
struct OneType {
  using Scalar = typename Format::Scalar;
  static constexpr int kColumns = kPieceElements<Format>;
  static constexpr bool kServes = false;
  static constexpr bool kHasBlocks = false;
  static constexpr bool kPadsRows = false;
  static constexpr bool kHasHostTables = false;

  template <bool kWide, class Visitor>
  ROWPOOL_DEVICE static auto visit(RowType /*type*/, const Visitor& visitor) {
    return visitor(FloatRow<Format, kColumns, kWide>{});
  }

  // For a slice that is not wide.
  template <class Visitor>
  ROWPOOL_DEVICE static auto visit_narrow(const Slice& slice, const std::byte* first_row,
                                          const Visitor& visitor) {
    if constexpr (element_bytes(Format::kType) == 2) {
      if (!is_multiple(first_row, static_cast<int>(slice.stride | (2 * slice.columns_left)), 4)) {
        return visitor(FloatRowInUnits<Format, uint16_t>{});
      }
    }
    return visitor(FloatRowInUnits<Format, uint32_t>{});
  }
};

// Any mix of tables. Only these kernels remap, repair and write int8.
struct AnyType {
  using Scalar = float;
  static constexpr int kColumns = kServedColumns;
  static constexpr bool kServes = true;
  static constexpr bool kHasBlocks = false;
  static constexpr bool kPadsRows = false;
  static constexpr bool kHasHostTables = false;

  template <bool kWide, class Visitor>
  ROWPOOL_DEVICE static auto visit(RowType type, const Visitor& visitor) {
    switch (type.coding.codes) {
      case Codes::kInt4Front:
      case Codes::kInt4Back:
        return visitor(IntegerRow<4, Float16, kWide>{});
      case Codes::kInt8Front:
        return visitor(IntegerRow<8, Float16, kWide>{});
      case Codes::kInt8Back:
        return visitor(IntegerRow<8, Float32, kWide>{});
      case Codes::kInt2Front:
      case Codes::kInt2Back:
        return visitor(IntegerRow<2, Float16, kWide>{});
      case Codes::kFloat8:
        return visitor(Float8Row<kWide>{});
      case Codes::kNone:
        break;
    }
    if (type.type == FloatType::kFloat16) return visitor(FloatRow<Float16, kColumns, kWide>{});
    if (type.type == FloatType::kBFloat16) return visitor(FloatRow<BFloat16, kColumns, kWide>{});
    return visitor(FloatRow<Float32, kColumns, kWide>{});
  }
};

// Pooling with a batch size for each feature. Its one kernel is weighted, and takes null weights.
struct AnyTypeInBlocks : AnyType {
  static constexpr bool kHasBlocks = true;
};

// Several dims without pooling: zeros follow a narrower row.
struct AnyTypePadded : AnyType {
  static constexpr bool kPadsRows = true;
};

// Pooling where tables may be in host memory or in its cache. The sums keep Family's order.
template <class Family>
struct WithHostTables : Family {
  static constexpr bool kHasHostTables = true;
};

}  // namespace rowpool::gpu

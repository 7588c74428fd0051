#pragma once

#include <cstddef>
#include <cstdint>

#include "core/quantization.h"
#include "gpu/primitives/lane_group.h"
#include "gpu/primitives/row_formats.h"

// Writes quantized rows. A lane has kServedColumns values, of which the first `count` exist.
namespace rowpool::gpu {

ROWPOOL_DEVICE void widen(Extent& extent, const ServedValues& values, int count) {
  ROWPOOL_UNROLL
  for (int i = 0; i < kServedColumns; ++i) {
    if (i < count) extent.add(values.at[i]);
  }
}

// The whole warp calls it.
ROWPOOL_DEVICE Extent extent_of_row(LaneGroup group, const Extent& own) {
  return group.reduce(own, [](Extent a, const Extent& b) {
    a.merge(b);
    return a;
  });
}

struct CodeWriter {
  std::byte* row;
  int32_t dim;
  Coding coding;

  // `encoder` is RowScales or Float8.
  template <class Encoder>
  ROWPOOL_DEVICE void store_codes(int32_t column, const ServedValues& values,
                                  const Encoder& encoder) const {
    const int count = smaller(dim - column, kServedColumns);
    const int bits = coding.bits();
    uint32_t quads[2] = {};
    ROWPOOL_UNROLL
    for (int i = 0; i < kServedColumns; ++i) {
      quads[i / 4] |= (i < count ? encoder.encode(values.at[i]) : 0) << (i % 4 * bits);
    }
    const uint64_t packed = quads[0] | (uint64_t{quads[1]} << (4 * bits));
    store_bytes<WriteOnce>(row + coding.codes_offset() + coding.codes_bytes(column),
                           coding.codes_bytes(count), packed);
  }

  ROWPOOL_DEVICE void store_scales(const RowScales& scales) const {
    const uint64_t packed =
        coding.scales_bytes() == 4
            ? pack_float16(scales.scale, scales.bias)
            : bit_cast<uint32_t>(scales.scale) | (uint64_t{bit_cast<uint32_t>(scales.bias)} << 32);
    store_bytes<WriteOnce>(row + coding.scales_offset(dim), coding.scales_bytes(), packed);
  }
};

ROWPOOL_DEVICE RowScales int8_output_scales(const Extent& extent) {
  const RowScales scales = RowScales::in_float32(extent);
  return scales.can_be_stored() ? scales : RowScales::not_a_number();
}

// A result that one lane group holds whole, as an int8 output. The whole warp calls it; the groups
// that have nothing to write pass a `dim` of 0.
ROWPOOL_DEVICE void store_int8_output(LaneGroup group, std::byte* row, int32_t dim,
                                      const ServedValues& values) {
  const int32_t column = group.lane() * kServedColumns;
  Extent own;
  widen(own, values, dim - column);
  const Extent extent = extent_of_row(group, own);
  if (column >= dim) return;
  const RowScales scales = int8_output_scales(extent);
  const CodeWriter writer{row, dim, int8_output_coding()};
  writer.store_codes(column, values, scales);
  if (column == 0) writer.store_scales(scales);
}

}  // namespace rowpool::gpu

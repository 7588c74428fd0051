#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/primitives/divider.h"
#include "gpu/primitives/indices.h"

// A gather numbers the units of its output, [outer, ids, units of a row], from 0, and gives each
// block a range of them. So the work is even whichever size is the large one. A geometry turns a
// unit's number into addresses.
namespace rowpool::gpu {

template <class Index>
struct Place {
  Index outer;
  Index position;  // In the ids.
  Index unit;      // In the row.
};

template <class Index>
struct UnitStrides {
  Index outer;
  Index row;
  Index unit;
};

template <class IndexType>
struct GatherEnds {
  using Index = IndexType;

  const std::byte* input;
  std::byte* output;
  const void* ids;
  Index id_stride;  // In bytes, like all the strides here.
  Index units;
  Divider<Index> units_per_row;
  uint32_t rows;
  int32_t member;  // Of the group; -1 leaves faults unreported.
  bool ids_are_64_bit;

  [[nodiscard]] ROWPOOL_DEVICE int64_t id_at(Index position) const {
    return load_index(advance(ids, position, id_stride), ids_are_64_bit);
  }

 protected:
  ROWPOOL_DEVICE static const std::byte* advance(const void* from, Index count, Index stride) {
    if constexpr (sizeof(Index) == 4) {
      return address_of(from, count, stride);
    } else {
      return reinterpret_cast<const std::byte*>(reinterpret_cast<uintptr_t>(from) +
                                                (count * stride));
    }
  }
};

// Any strides. Index is uint32_t if each stride fits it and there are fewer than 2^31 units.
template <class Index>
struct StridedGeometry : GatherEnds<Index> {
  Divider<Index> num_ids;
  UnitStrides<Index> from;
  UnitStrides<Index> to;

  [[nodiscard]] ROWPOOL_DEVICE Place<Index> place_of(Index unit) const {
    const Index row = this->units_per_row.quotient(unit);
    const Index outer = num_ids.quotient(row);
    return {outer, row - (outer * num_ids.divisor), unit - (row * this->units_per_row.divisor)};
  }

  [[nodiscard]] ROWPOOL_DEVICE const std::byte* source(Place<Index> place, uint32_t row) const {
    return address(this->input, from, place, row);
  }

  [[nodiscard]] ROWPOOL_DEVICE std::byte* destination(Place<Index> place, Index /*unit*/) const {
    return const_cast<std::byte*>(address(this->output, to, place, place.position));
  }

 private:
  ROWPOOL_DEVICE static const std::byte* address(const void* first, UnitStrides<Index> strides,
                                                 Place<Index> place, Index row) {
    using Ends = GatherEnds<Index>;
    const std::byte* in_row_0 =
        Ends::advance(Ends::advance(first, place.outer, strides.outer), place.unit, strides.unit);
    return Ends::advance(in_row_0, row, strides.row);
  }
};

// The common case, in a third fewer instructions: no outer, and no gaps but between input rows.
template <uint32_t kUnitBytes>
struct RowGeometry : GatherEnds<uint32_t> {
  uint32_t row_stride;

  [[nodiscard]] ROWPOOL_DEVICE Place<uint32_t> place_of(uint32_t unit) const {
    const uint32_t position = units_per_row.quotient(unit);
    return {0, position, unit - (position * units_per_row.divisor)};
  }

  [[nodiscard]] ROWPOOL_DEVICE const std::byte* source(Place<uint32_t> place, uint32_t row) const {
    return address_of(address_of(input, place.unit, kUnitBytes), row, row_stride);
  }

  [[nodiscard]] ROWPOOL_DEVICE std::byte* destination(Place<uint32_t> /*place*/,
                                                      uint32_t unit) const {
    return const_cast<std::byte*>(address_of(output, unit, kUnitBytes));
  }
};

}  // namespace rowpool::gpu

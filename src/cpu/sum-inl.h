// The weighted sum of rows: of a bag's table rows in forward, and of a row's gradients in update.
// Highway includes this once for each instruction set.
#if defined(ROWPOOL_CPU_SUM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWPOOL_CPU_SUM_INL_H_
#undef ROWPOOL_CPU_SUM_INL_H_
#else
#define ROWPOOL_CPU_SUM_INL_H_
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/optimizers.h"
#include "cpu/formats-inl.h"
#include "cpu/prefetch.h"
#include "cpu/readers-inl.h"
#include "cpu/threads.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {

// Where a sum goes, after it is divided.
struct SumTarget {
  void* row;
  FloatType type;
  uint32_t divisor;
};

// Keeps the compiler from giving each constant offset from an address a register of its own.
HWY_INLINE const std::byte* opaque(const std::byte* base, ptrdiff_t offset = 0) {
  const std::byte* address = address_at(base, offset);
  asm("" : "+r"(address));
  return address;
}

// A row is summed a tile at a time, in kVectors registers. The tile's two halves overlap unless
// its columns fill them, so no load is partial and a row that fits takes one pass. With kIsPartial
// the tile is a part of one vector.
template <class Scalar, int kOwnVectors, bool kIsPartial = false>
struct Tile {
  static constexpr int kVectors = kOwnVectors;
  static constexpr int32_t kColumns = kVectors * kLanes<Scalar>;
  // Then it has all the columns that are summed.
  static constexpr bool kIsAlone = kVectors < 8;
  static constexpr int kVectorsInHalf = (kVectors + 1) / 2;

  HWY_INLINE Tile(int32_t column, int32_t dim)
      : end(kIsAlone ? dim : smaller(column + kColumns, dim)),
        second(kVectors == 1 ? 0 : end - (kVectors / 2 * kLanes<Scalar>)),
        first(kIsAlone ? 0 : smaller(column, second)) {}

  // A vector lies at half_of + within_half.
  [[nodiscard]] HWY_INLINE int32_t half_of(int vector) const {
    return vector < kVectorsInHalf ? first : second;
  }
  static constexpr int32_t within_half(int vector) {
    return vector % kVectorsInHalf * kLanes<Scalar>;
  }
  [[nodiscard]] HWY_INLINE auto count() const {
    if constexpr (kIsPartial) {
      return end & (kLanes<Scalar> - 1);  // So that the compiler knows how small it is.
    } else {
      return WholeVector<Scalar>{};
    }
  }

  // Its columns, of kBits each, in a row whose first lies at `offset`.
  template <int kBits>
  HWY_INLINE void prefetch(const std::byte* row, ptrdiff_t offset, bool is_aligned) const {
    constexpr ptrdiff_t kVectorBits = kLanes<Scalar> * kBits;
    const auto byte_of = [&](size_t column) {
      return offset + static_cast<ptrdiff_t>(column * kBits / 8);
    };
    prefetch_lines<kVectorsInHalf * kVectorBits / 8>(opaque(row, byte_of(first)), 0);
    if constexpr (kVectors * kVectorBits / 8 > kLineBytes) {
      prefetch_lines<kVectors / 2 * kVectorBits / 8>(opaque(row, byte_of(second)), 0);
    }
    if (!is_aligned) prefetch_at(row, byte_of(end) - 1);
  }

  int32_t end;
  int32_t second;
  int32_t first;
};

// Eight vectors leave half of AVX2's registers free.
template <class Scalar>
using WidestTile = Tile<Scalar, 8>;

// Calls visit(TypeTag<Tile>) with the tile for rows of `dim`. From a vector on, that must be a
// multiple of the reader's kColumnsTogether.
template <class Scalar, class Visitor>
HWY_INLINE auto visit_tile(int32_t dim, const Visitor& visit) {
  if (dim < kLanes<Scalar>) {
    return visit(TypeTag<Tile<Scalar, 1, /*kIsPartial=*/true>>{});
  }
  if (dim > 6 * kLanes<Scalar>) return visit(TypeTag<WidestTile<Scalar>>{});
  if (dim > 4 * kLanes<Scalar>) return visit(TypeTag<Tile<Scalar, 6>>{});
  if (dim > 2 * kLanes<Scalar>) return visit(TypeTag<Tile<Scalar, 4>>{});
  return dim > kLanes<Scalar> ? visit(TypeTag<Tile<Scalar, 2>>{})
                              : visit(TypeTag<Tile<Scalar, 1>>{});
}

// Sums is a Vector<Scalar> for each of kVector.
template <class Tile, class Reader, class Rows, int... kVector, class... Sums>
HWY_INLINE void sum_tile(const Reader& reader, Rows& rows, Range range, const Tile tile,
                         const SumTarget& target,
                         std::integer_sequence<int, kVector...> /*vectors*/, Sums... sums) {
  using Scalar = typename Reader::Scalar;
  const Tag<Scalar> tag;
  Vector<Scalar> biases = hn::Zero(tag);
  for (int64_t index = range.begin; index < range.end;) {
    const auto& part = rows.holding(index);
    for (const int64_t end = smaller(range.end, part.range.end); index < end; ++index) {
      if (part.prefetching != Prefetching::kNone) {
        reader.request(part.later(index), tile, part.prefetching == Prefetching::kAligned);
      }
      const std::byte* row = part.row(index);
      if (HWY_UNLIKELY(row == nullptr)) continue;
      const Vector<Scalar> factor = reader.weigh(row, hn::Set(tag, part.weight(index)), biases);
      const std::byte* first = opaque(reader.columns(row, tile.first));
      const std::byte* second =
          Tile::kVectors == 1 ? first : opaque(reader.columns(row, tile.second));
      ((sums = hn::MulAdd(reader.read(kVector < Tile::kVectorsInHalf ? first : second,
                                      Tile::within_half(kVector), tile.count()),
                          factor, sums)),
       ...);
    }
  }
  if constexpr (Reader::kHasScales) ((sums = hn::Add(sums, hn::DupOdd(biases))), ...);
  if (target.divisor != 1) {
    ((sums = hn::Div(sums, hn::Set(tag, static_cast<Scalar>(target.divisor)))), ...);
  }
  visit_format<Scalar>(target.type, [&](auto format) ROWPOOL_CPU_INLINE_LAMBDA {
    (store<decltype(format)>(sums, target.row, tile.half_of(kVector) + Tile::within_half(kVector),
                             tile.count()),
     ...);
  });
}

template <class Tile, class Reader, class Rows, int... kVector>
HWY_INLINE void sum_tiles(const Reader& reader, Rows& rows, Range range, int32_t dim,
                          const SumTarget& target, std::integer_sequence<int, kVector...> vectors) {
  int32_t column = 0;
  do {
    sum_tile(reader, rows, range, Tile(column, dim), target, vectors,
             (static_cast<void>(kVector), hn::Zero(Tag<typename Reader::Scalar>()))...);
    column += Tile::kColumns;
  } while (!Tile::kIsAlone && column < dim);
}

// Sums the weighted rows of `range`, in order, and skips those that are null.
// rows.holding(index) gives that row and some later ones, as StagedTerms does.
template <class Tile, class Reader, class Rows>
HWY_INLINE void sum_rows(const Reader& reader, Rows& rows, Range range, int32_t dim,
                         const SumTarget& target) {
  sum_tiles<Tile>(reader, rows, range, dim, target,
                  std::make_integer_sequence<int, Tile::kVectors>{});
}

}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

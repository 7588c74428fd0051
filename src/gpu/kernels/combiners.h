#pragma once

#include <cstdint>

#include "core/id_rule.h"
#include "gpu/primitives/formats.h"
#include "gpu/tuning/tables.h"

// A combiner is one lane's part of a bag's result so far. It starts zeroed, takes rows with add(),
// and takes in the combiner of another part of the bag with merge().
namespace rowpool::gpu {

// A lane's piece of the row that an id names: zeros unless is_row(row).
template <class Format>
struct LoadedRow {
  Piece<Format, kPieceElements<Format>> piece;
  typename Format::Scalar weight;
  uint32_t row;
  uint32_t position;
};

// Also the mean, which divides when it is stored.
template <class RowFormat, bool kHasWeights>
struct alignas(16) Sum {
  using Format = RowFormat;
  static constexpr bool kWeighted = kHasWeights;
  static constexpr bool kHasWinners = false;

  Values<typename Format::Scalar, kPieceElements<Format>> values;

  ROWPOOL_DEVICE void add(const LoadedRow<Format>& loaded) {
    loaded.piece.add_to(values, kWeighted ? loaded.weight : 1);
  }

  ROWPOOL_DEVICE void merge(const Sum& other) { values.merge(other.values); }
};

template <class RowFormat>
struct alignas(8) Max {
  using Format = RowFormat;
  using Scalar = typename Format::Scalar;
  static constexpr bool kWeighted = false;
  static constexpr bool kHasWinners = true;

  Values<Scalar, kPieceElements<Format>> values;
  uint32_t ordinals[kPieceElements<Format>];  // Each winner's position plus 1, or 0.

  ROWPOOL_DEVICE void add(const LoadedRow<Format>& loaded) {
    if (loaded.row == kNoRow) return;
    ROWPOOL_UNROLL
    for (int i = 0; i < kPieceElements<Format>; ++i) offer(i, loaded.piece[i], loaded.position + 1);
  }

  ROWPOOL_DEVICE void merge(const Max& other) {
    ROWPOOL_UNROLL
    for (int i = 0; i < kPieceElements<Format>; ++i) {
      if (other.ordinals[i] != 0) offer(i, other.values.at[i], other.ordinals[i]);
    }
  }

 private:
  ROWPOOL_DEVICE static bool exceeds(Scalar a, Scalar b) {
    return !(a <= b) && !__builtin_isnan(b);  // NaN is the greatest.
  }

  // A total order, so that the parts of a bag may merge in any order.
  ROWPOOL_DEVICE void offer(int i, Scalar value, uint32_t ordinal) {
    const bool wins = ordinal < ordinals[i] ? !exceeds(values.at[i], value)
                                            : ordinals[i] == 0 || exceeds(value, values.at[i]);
    values.at[i] = wins ? value : values.at[i];
    ordinals[i] = wins ? ordinal : ordinals[i];
  }
};

// Only the common combiners get a second copy of their loops, for aligned rows.
template <class Combiner>
constexpr bool kHasWideLoop =
    !Combiner::kHasWinners && Combiner::Format::kType != FloatType::kFloat64;

}  // namespace rowpool::gpu

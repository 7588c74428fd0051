#pragma once

#include <cstdint>
#include <type_traits>

#include "core/id_rule.h"
#include "gpu/primitives/row_formats.h"

// A combiner is one lane's part of a bag's result so far. It starts zeroed, takes rows with add(),
// and takes in the combiner of another part of the bag with merge().
namespace rowpool::gpu {

// A lane's piece of the row that an id names: zeros unless is_row(row).
template <class Row, class Scalar>
struct LoadedRow {
  Row piece;
  Scalar weight;
  uint32_t row;
  uint32_t position;
};

// Also the mean, which divides when it is stored.
template <class RowFamily, bool kHasWeights>
struct alignas(16) Sum {
  using Family = RowFamily;
  using Scalar = typename Family::Scalar;
  static constexpr bool kWeighted = kHasWeights;
  static constexpr bool kHasWinners = false;
  // Only the common combiners get a second copy of their loops, for aligned rows.
  static constexpr bool kHasWideLoop = std::is_same_v<Scalar, float>;

  Values<Scalar, Family::kColumns> values;

  template <class Row>
  ROWPOOL_DEVICE void add(const LoadedRow<Row, Scalar>& loaded) {
    loaded.piece.add_to(values, kWeighted ? loaded.weight : 1);
  }

  ROWPOOL_DEVICE void merge(const Sum& other) { values.merge(other.values); }
};

// Stands in for a Sum while it takes rows of integer codes, to add a bias once a row.
template <class Result, class Row>
struct CodeSum {
  // Subnormal codes need a scale that is 2^100 times as large. Only a float16 always leaves room.
  static constexpr bool kHasRoom = Row::kHasHalfScales && !Result::kWeighted;

  ServedValues scaled_codes;
  float bias;

  ROWPOOL_DEVICE void add(const LoadedRow<Row, float>& loaded) {
    const bool subnormal = kHasRoom && kKeepsSubnormals;
    const Row& row = loaded.piece;
    const float weight = Result::kWeighted ? loaded.weight : 1;
    const float scale = row.scale() * (subnormal ? 0x1p100F : weight);
    ROWPOOL_UNROLL
    for (int i = 0; i < kServedColumns; ++i) {
      const float code = subnormal ? row.subnormal_code(i) : row.code(i);
      scaled_codes.at[i] = multiply_add(code, scale, scaled_codes.at[i]);
    }
    bias = multiply_add(row.bias(), weight, bias);
  }

  ROWPOOL_DEVICE explicit operator Result() const {
    const bool subnormal = kHasRoom && kKeepsSubnormals;
    Result result;
    ROWPOOL_UNROLL
    for (int i = 0; i < kServedColumns; ++i) {
      const float unit = subnormal ? 0x1p49F / static_cast<float>(1 << Row::shift_of(i)) : 1;
      result.values.at[i] = multiply_add(scaled_codes.at[i], unit, bias);
    }
    return result;
  }
};

// What takes rows of one format, and then converts to the Combiner.
template <class Combiner, class Row>
using CombinerOf = std::conditional_t<Row::kHasScales, CodeSum<Combiner, Row>, Combiner>;

template <class RowFamily>
struct alignas(8) Max {
  using Family = RowFamily;
  using Scalar = typename Family::Scalar;
  static constexpr bool kWeighted = false;
  static constexpr bool kHasWinners = true;
  static constexpr bool kHasWideLoop = std::is_same_v<Scalar, float>;

  Values<Scalar, Family::kColumns> values;
  uint32_t ordinals[Family::kColumns];  // Each winner's position plus 1, or 0.

  template <class Row>
  ROWPOOL_DEVICE void add(const LoadedRow<Row, Scalar>& loaded) {
    if (loaded.row == kNoRow) return;
    const bool is_first = ordinals[0] == 0;  // Rows come in order, so a later one loses a tie.
    const uint32_t ordinal = loaded.position + 1;
    ROWPOOL_UNROLL
    for (int i = 0; i < Family::kColumns; ++i) {
      take_if(is_first || exceeds(loaded.piece[i], values.at[i]), i, loaded.piece[i], ordinal);
    }
  }

  ROWPOOL_DEVICE void merge(const Max& other) {
    ROWPOOL_UNROLL
    for (int i = 0; i < Family::kColumns; ++i) {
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
    take_if(wins, i, value, ordinal);
  }

  ROWPOOL_DEVICE void take_if(bool wins, int i, Scalar value, uint32_t ordinal) {
    values.at[i] = wins ? value : values.at[i];
    ordinals[i] = wins ? ordinal : ordinals[i];
  }
};

}  // namespace rowpool::gpu

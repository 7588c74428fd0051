#pragma once

#include <cstddef>
#include <cstdint>

#include "bang/lists.h"
#include "bang/pipeline.h"
#include "core/rotation.h"
#include "ops/rope.h"

// The cosines and sines of some pairs of a tile's tokens.
namespace rowpool::bang {

constexpr int kMostTileTokens = 32;
constexpr int kMostTileAngles = 2048;  // Over all its tokens and axes.

// A row for each axis of each token.
struct AngleRows {
  static constexpr int kRows = kMostTileTokens * ROWPOOL_MAX_POSITION_AXES;

  ScatteredRows<kMostTileAngles * sizeof(float), kRows> cosines;
  ScatteredRows<kMostTileAngles * sizeof(float), kRows> sines;
  int64_t positions[kRows];
  int tokens;
  int first_pair;
  int pairs;
};

class AngleDecoder {
 public:
  ROWPOOL_CORE AngleDecoder(const TokenRules& rules, float amplitude)
      : frequencies_(rules.angles.frequencies, rules.angles.pairs),
        rules_(rules),
        angles_(rules.angles),
        axes_(rules.positions.axes),
        amplitude_(amplitude) {}

  ROWPOOL_CORE void start_loading(AngleRows& rows) const {
    if (!rules_.reads_a_table()) return;
    const int each = element_bytes(angles_.type);
    const int count = rows.tokens * axes_;
    for (int row = 0; row < count; ++row) {
      const int64_t position = rows.positions[row];
      const auto in = [&](const std::byte* table) -> const std::byte* {
        if (!angles_.covers(position)) return nullptr;
        return table + (position * angles_.stride) + (int64_t{rows.first_pair} * each);
      };
      rows.cosines.place(row, in(angles_.cosines));
      rows.sines.place(row, in(angles_.sines));
    }
    rows.cosines.start_loading(count, rows.pairs * each, rows.pairs * each);
    rows.sines.start_loading(count, rows.pairs * each, rows.pairs * each);
  }

  // Once they are loaded.
  ROWPOOL_CORE void decode(AngleRows& rows) {
    const int count = rows.tokens * axes_ * rows.pairs;
    if (rules_.reads_a_table()) {
      cosines_ = widen(rows.cosines.data, angles_.type, count, spare_cosines_);
      sines_ = widen(rows.sines.data, angles_.type, count, spare_sines_);
      for (int token = 0; token < rows.tokens; ++token) join_axes(rows, token);
    } else {
      cosines_ = spare_cosines_;
      sines_ = spare_sines_;
      for (int token = 0; token < rows.tokens; ++token) compute(rows, token);
      multiply(cosines_, cosines_, amplitude_, count);
      multiply(sines_, sines_, amplitude_, count);
    }
    multiply(negated_sines_, sines_, -1.0F, count);
  }

  // Lays out a token's factors like a head's elements: `own` is for an element, and `other` for its
  // partner in the pair.
  ROWPOOL_CORE void spread(const AngleRows& rows, int token, float* own, float* other) const {
    constexpr int64_t kBytes = sizeof(float);
    const int first = token * axes_ * rows.pairs;
    const bool adjacent = rules_.adjacent_pairs;
    const Runs runs =
        adjacent ? Runs{kBytes, rows.pairs, 2 * kBytes, kBytes} : Runs{rows.pairs * kBytes};
    const int second = adjacent ? 1 : rows.pairs;
    move(own, cosines_ + first, runs);
    move(own + second, cosines_ + first, runs);
    move(other + (angles_.negates_sines ? second : 0), negated_sines_ + first, runs);
    move(other + (angles_.negates_sines ? 0 : second), sines_ + first, runs);
  }

 private:
  [[nodiscard]] ROWPOOL_CORE int row_of(const AngleRows& rows, int token, int pair) const {
    return (token * axes_) + (axes_ == 1 ? 0 : rules_.positions.axis_of(rows.first_pair + pair));
  }

  // These two leave each pair's angle in the row of its token's first axis.

  ROWPOOL_CORE void join_axes(const AngleRows& rows, int token) {
    if (axes_ == 1 && angles_.covers(rows.positions[token])) return;
    for (int pair = 0; pair < rows.pairs; ++pair) {
      const int row = row_of(rows, token, pair);
      const int from = (row * rows.pairs) + pair;
      const int to = (token * axes_ * rows.pairs) + pair;
      const bool exists = angles_.covers(rows.positions[row]);
      cosines_[to] = exists ? cosines_[from] : 0;
      sines_[to] = exists ? sines_[from] : 0;
    }
  }

  ROWPOOL_CORE void compute(const AngleRows& rows, int token) {
    for (int pair = 0; pair < rows.pairs; ++pair) {
      const Rotation<float> rotation = rotation_by<float>(phase_at(
          rows.positions[row_of(rows, token, pair)], frequencies_[rows.first_pair + pair]));
      const int to = (token * axes_ * rows.pairs) + pair;
      cosines_[to] = rotation.cosine;
      sines_[to] = rotation.sine;
    }
  }

  alignas(kVectorAlignment) float spare_cosines_[kMostTileAngles];
  alignas(kVectorAlignment) float spare_sines_[kMostTileAngles];
  alignas(kVectorAlignment) float negated_sines_[kMostTileAngles];
  ListReader<uint64_t> frequencies_;
  const TokenRules& rules_;
  const Angles& angles_;
  float* cosines_ = nullptr;
  float* sines_ = nullptr;
  int axes_;
  float amplitude_;
};

}  // namespace rowpool::bang

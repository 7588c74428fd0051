#pragma once

#include <cstddef>
#include <cstdint>

#include "core/rotation.h"
#include "gpu/kernels/head_unit.h"
#include "gpu/primitives/indices.h"
#include "gpu/primitives/settings.h"

namespace rowpool::gpu {

// The cosines and sines of a unit's pairs. A position outside the table leaves them at 0.
template <class Format>
class UnitAngles {
 public:
  using Scalar = typename Format::Scalar;
  static constexpr int kPairs = kPieceElements<Format>;

  // For an aligned table with one axis, and a whole unit.
  ROWPOOL_DEVICE void load_wide(const Angles& angles, const UnitPlace& place, int64_t position) {
    if (static_cast<uint64_t>(position) >= angles.rows) return;
    switch_factor_format<Format>(angles.type, [&](auto format) {
      load_wide_as<decltype(format)>(angles, place, static_cast<uint32_t>(position),
                                     /*is_inside=*/true);
    });
  }

  // The same, without a branch.
  template <class TableFormat>
  ROWPOOL_DEVICE void load_wide_as(const Angles& angles, const UnitPlace& place, uint32_t position,
                                   bool is_inside) {
    using Range = Piece<TableFormat, kPairs / 2>;
    ROWPOOL_UNROLL
    for (int range = 0; range < 2; ++range) {
      const auto load = [&](const std::byte* table) {
        const int64_t column_bytes = int64_t{place.first_pairs[range]} * Range::kElementBytes;
        return Range::template load<ReadOnly, true>(
            offset_by(address_of(table, position, angles.stride), column_bytes), is_inside ? 1 : 0);
      };
      const Range cosines = load(angles.cosines);
      const Range sines = load(angles.sines);
      ROWPOOL_UNROLL
      for (int i = 0; i < kPairs / 2; ++i) at_[(range * kPairs / 2) + i] = {cosines[i], sines[i]};
    }
  }

  // For any angles. `position` is the token's on the first axis.
  ROWPOOL_DEVICE void find(const TokenRules& rules, const UnitPlace& place, const Token& token,
                           int64_t position) {
    const Angles& angles = rules.angles;
    int pairs[kPairs];
    int64_t positions[kPairs];
    ROWPOOL_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      const int pair = place.first_pairs[i / (kPairs / 2)] + (i % (kPairs / 2));
      pairs[i] = smaller(pair, angles.pairs - 1);
      positions[i] = position;
    }
    if (rules.positions.axes > 1) follow_axes(rules.positions, token, pairs, positions);
    if (angles.frequencies != nullptr) {
      compute(angles, pairs, positions);
    } else {
      load_singly(angles, pairs, positions);
    }
  }

  ROWPOOL_DEVICE void negate_sines() {
    ROWPOOL_UNROLL
    for (Rotation<Scalar>& rotation : at_) rotation.sine = -rotation.sine;
  }

  ROWPOOL_DEVICE void rotate(Values<Scalar, 2 * kPairs>& unit, bool adjacent_pairs) const {
    if (adjacent_pairs) {
      ROWPOOL_UNROLL
      for (int i = 0; i < kPairs; ++i) rotate_pair(unit.at[i + i], unit.at[i + i + 1], at_[i]);
    } else {
      ROWPOOL_UNROLL
      for (int i = 0; i < kPairs; ++i) rotate_pair(unit.at[i], unit.at[kPairs + i], at_[i]);
    }
  }

 private:
  ROWPOOL_DEVICE static void rotate_pair(Scalar& u, Scalar& v, const Rotation<Scalar>& by) {
    const Scalar turned = multiply_add(u, by.cosine, -(v * by.sine));
    v = multiply_add(v, by.cosine, u * by.sine);
    u = turned;
  }

  ROWPOOL_DEVICE static void follow_axes(const Positions& given, const Token& token,
                                         const int (&pairs)[kPairs], int64_t (&positions)[kPairs]) {
    PendingIndex on_axis[ROWPOOL_MAX_POSITION_AXES];
    ROWPOOL_UNROLL
    for (int axis = 1; axis < ROWPOOL_MAX_POSITION_AXES; ++axis) {
      on_axis[axis] = {given.values, given.index_of(token, smaller(axis, given.axes - 1))};
    }
    ROWPOOL_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      const int followed = given.axis_of(pairs[i]);
      ROWPOOL_UNROLL
      for (int axis = 1; axis < ROWPOOL_MAX_POSITION_AXES; ++axis) {
        if (axis == followed) positions[i] = on_axis[axis].read(given.values);
      }
    }
  }

  ROWPOOL_DEVICE void compute(const Angles& angles, const int (&pairs)[kPairs],
                              const int64_t (&positions)[kPairs]) {
    const auto amplitude = read_setting<Scalar>(angles.amplitude);
    ROWPOOL_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      const uint64_t phase = phase_at(positions[i], load_read_only(angles.frequencies + pairs[i]));
      const Rotation<Scalar> rotation = rotation_by<Scalar>(phase);
      at_[i] = {rotation.cosine * amplitude, rotation.sine * amplitude};
    }
  }

  ROWPOOL_DEVICE void load_singly(const Angles& angles, const int (&pairs)[kPairs],
                                  const int64_t (&positions)[kPairs]) {
    if (angles.rows == 0) return;
    switch_factor_format<Format>(angles.type, [&](auto format) {
      ROWPOOL_UNROLL
      for (int i = 0; i < kPairs; ++i) {
        // Without a branch, so that all the loads are in flight together.
        const bool is_inside = static_cast<uint64_t>(positions[i]) < angles.rows;
        const auto load = [&](const std::byte* table) {
          const uint32_t row = is_inside ? static_cast<uint32_t>(positions[i]) : 0;
          const Scalar value =
              load_element<decltype(format)>(address_of(table, row, angles.stride), pairs[i]);
          return is_inside ? value : 0;
        };
        at_[i] = {load(angles.cosines), load(angles.sines)};
      }
    });
  }

  Rotation<Scalar> at_[kPairs] = {};
};

}  // namespace rowpool::gpu

#pragma once

#include <cstdint>
#include <type_traits>

#include "core/host_device.h"

// The arithmetic of RoPE. An angle is a phase: a count of 2^-64 of a turn. Whole turns are lost as
// it overflows, so it is as exact at the millionth position as at the first.
namespace rowpool {

constexpr double kRadiansPerTurn = 6.283185307179586;

template <class Scalar>
struct Rotation {
  Scalar cosine;
  Scalar sine;
};

ROWPOOL_HOST_DEVICE inline uint64_t phase_at(int64_t position, uint64_t frequency) {
  return static_cast<uint64_t>(position) * frequency;
}

// A constant, so that no double reaches a float kernel whatever the optimizer does.
template <int kPower, int kTerm>
constexpr double kTaylorCoefficient =
    -kTaylorCoefficient<kPower, kTerm - 1> / ((kPower + (2 * kTerm) - 1) * (kPower + (2 * kTerm)));
template <int kPower>
constexpr double kTaylorCoefficient<kPower, 0> = 1;

// 1/n! - x^2/(n + 2)! + x^4/(n + 4)! and so on, for kTerms terms, times n!.
template <int kTerms, int kPower, int kTerm = 0, class Scalar>
ROWPOOL_HOST_DEVICE inline Scalar taylor_series(Scalar square) {
  constexpr auto kCoefficient = static_cast<Scalar>(kTaylorCoefficient<kPower, kTerm>);
  if constexpr (kTerm + 1 == kTerms) {
    return kCoefficient;
  } else {
    return (taylor_series<kTerms, kPower, kTerm + 1>(square) * square) + kCoefficient;
  }
}

// Within 2 units in the last place of 1. It has no branch, and needs no vendor's sine.
template <class Scalar>
ROWPOOL_HOST_DEVICE inline Rotation<Scalar> rotation_by(uint64_t phase) {
  using Bits = std::conditional_t<sizeof(Scalar) == 4, uint32_t, uint64_t>;
  constexpr int kBits = 8 * sizeof(Bits);
  constexpr int kTerms = sizeof(Scalar) == 4 ? 5 : 9;
  constexpr auto kRadians = static_cast<Scalar>(kRadiansPerTurn / (kBits == 32 ? 0x1p34 : 0x1p66));

  // The nearest quarter turn, and what is left: at most an eighth of a turn either way.
  const auto top = static_cast<Bits>(phase >> (64 - kBits));
  const Bits quarters = (top + (Bits{1} << (kBits - 3))) >> (kBits - 2);
  const Scalar rest =
      static_cast<Scalar>(static_cast<std::make_signed_t<Bits>>(top << 2)) * kRadians;
  const Scalar square = rest * rest;
  const Scalar cosine = taylor_series<kTerms, 0>(square);
  const Scalar sine = taylor_series<kTerms, 1>(square) * rest;

  const Scalar across = (quarters & 1) == 0 ? cosine : -sine;
  const Scalar up = (quarters & 1) == 0 ? sine : cosine;
  return {(quarters & 2) == 0 ? across : -across, (quarters & 2) == 0 ? up : -up};
}

}  // namespace rowpool

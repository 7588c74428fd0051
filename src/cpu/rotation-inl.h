// One token's angles, and the rotation of heads by them. Highway includes this once for each
// instruction set.
#if defined(ROWPOOL_CPU_ROTATION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWPOOL_CPU_ROTATION_INL_H_
#undef ROWPOOL_CPU_ROTATION_INL_H_
#else
#define ROWPOOL_CPU_ROTATION_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "core/rotation.h"
#include "cpu/formats-inl.h"
#include "ops/rope.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {

// Rounds a NaN as it would a number, which is quicker, and right if its low 16 bits are 0. A NaN
// that arithmetic makes is such a one, or has the bits of an operand.
struct RotatedBFloat16 : BFloat16 {
  static HWY_INLINE Shorts encode(Floats values) {
    const hn::RebindToUnsigned<FloatTag> words;
    const hn::Repartition<uint16_t, FloatTag> halves;
    const auto bits = hn::BitCast(words, values);
    const auto tie_to_even = hn::IfThenElse(hn::TestBit(bits, hn::Set(words, 0x10000)),
                                            hn::Set(words, 0x8000), hn::Set(words, 0x7FFF));
    const auto rounded = hn::BitCast(halves, hn::Add(bits, tie_to_even));
    return hn::LowerHalf(kShorts, hn::ConcatOdd(halves, rounded, rounded));
  }
};

// Gives each NaN the bits that RotatedBFloat16 needs.
template <class Format, class Scalar>
void decode_factors(const std::byte* from, int32_t count, Scalar sign, Scalar* decoded) {
  const Tag<Scalar> tag;
  for_each_vector<Scalar>(count, [&](int32_t column, auto lanes) ROWPOOL_CPU_INLINE_LAMBDA {
    const auto values = hn::Mul(load<Format>(from, column, lanes), hn::Set(tag, sign));
    store<Wide<Scalar>>(hn::IfThenElse(hn::IsNaN(values), hn::Set(tag, NAN), values), decoded,
                        column, lanes);
  });
}

// Writes the cosine of each pair, and then the sine of each.
template <class Scalar>
void decode_position(const Angles& angles, int64_t position, Scalar* HWY_RESTRICT decoded) {
  const int32_t pairs = angles.pairs;
  const Scalar sign = angles.negates_sines ? -1 : 1;
  if (angles.frequencies != nullptr) {
    const auto of_cosines = static_cast<Scalar>(angles.amplitude);
    const auto of_sines = sign * of_cosines;
    for (int32_t pair = 0; pair < pairs; ++pair) {
      const auto rotation = rotation_by<Scalar>(phase_at(position, angles.frequencies[pair]));
      decoded[pair] = rotation.cosine * of_cosines;
      decoded[pairs + pair] = rotation.sine * of_sines;
    }
  } else if (angles.covers(position)) {
    const auto decode = visit_format<Scalar>(
        angles.type, [](auto format) { return &decode_factors<decltype(format), Scalar>; });
    decode(angles.cosines + (position * angles.stride), pairs, 1, decoded);
    decode(angles.sines + (position * angles.stride), pairs, sign, decoded + pairs);
  } else {
    std::fill_n(decoded, 2 * pairs, 0);
  }
}

// Copies the cosines and sines of the pairs that follow `axis`.
template <class Scalar>
void take_axis(const Positions& positions, int axis, int32_t pairs, const Scalar* from,
               Scalar* to) {
  static_assert(16 % kLanes<Scalar> == 0, "a vector's pairs must lie in one word of pair_axes");
  const hn::RebindToUnsigned<Tag<Scalar>> words;
  for_each_vector<Scalar>(pairs, [&](int32_t pair, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    const auto axes = hn::Shr(hn::Set(words, positions.pair_axes[pair / 16]),
                              hn::ShiftLeft<1>(hn::Iota(words, pair % 16)));
    const auto follows = hn::RebindMask(
        Tag<Scalar>(), hn::Eq(hn::And(axes, hn::Set(words, 3)), hn::Set(words, axis)));
    for (const int32_t column : {pair, pairs + pair}) {
      store<Wide<Scalar>>(hn::IfThenElse(follows, load<Wide<Scalar>>(from, column, count),
                                         load<Wide<Scalar>>(to, column, count)),
                          to, column, count);
    }
  });
}

// Fills `decoded` as rotate() reads it. `position` is on the first axis, and `spare` has room for
// two numbers a pair.
template <class Scalar>
void decode_angles(const TokenRules& rules, const Token& token, int64_t position,
                   Scalar* HWY_RESTRICT decoded, Scalar* HWY_RESTRICT spare) {
  const int32_t pairs = rules.angles.pairs;
  Scalar* joined = rules.adjacent_pairs ? spare : decoded;
  Scalar* other = rules.adjacent_pairs ? decoded : spare;
  decode_position(rules.angles, position, joined);
  for (int axis = 1; axis < rules.positions.axes; ++axis) {
    decode_position(rules.angles, rules.positions.of(token, axis).value, other);
    take_axis(rules.positions, axis, pairs, other, joined);
  }
  if (!rules.adjacent_pairs) return;
  Scalar* sines = decoded + (2 * int64_t{pairs});
  for (int64_t pair = 0; pair < pairs; ++pair) {
    decoded[2 * pair] = decoded[(2 * pair) + 1] = spare[pair];
    sines[2 * pair] = -spare[pairs + pair];
    sines[(2 * pair) + 1] = spare[pairs + pair];
  }
}

// Of `count` pairs, whose elements are at `first` and at `second`.
template <class Format, class Scalar, class Count>
HWY_INLINE void rotate_apart(const void* from, void* to, int32_t first, int32_t second,
                             const Scalar* cosines, const Scalar* sines, Count count) {
  const auto u = load<Format>(from, first, count);
  const auto v = load<Format>(from, second, count);
  const auto cosine = load<Wide<Scalar>>(cosines, 0, count);
  const auto sine = load<Wide<Scalar>>(sines, 0, count);
  store<Format>(hn::NegMulAdd(v, sine, hn::Mul(u, cosine)), to, first, count);
  store<Format>(hn::MulAdd(u, sine, hn::Mul(v, cosine)), to, second, count);
}

// `from` may be `to`.
template <class Format, class Scalar>
HWY_INLINE void rotate(const void* from, void* to, const Scalar* angles, int32_t pairs,
                       bool adjacent_pairs) {
  if (!adjacent_pairs) {
    for_each_vector<Scalar>(pairs, [&](int32_t pair, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
      rotate_apart<Format>(from, to, pair, pairs + pair, angles + pair, angles + pairs + pair,
                           count);
    });
    return;
  }
  const Scalar* sines = angles + (2 * int64_t{pairs});
  for_each_vector<Scalar>(2 * pairs, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    const auto own = load<Format>(from, column, count);
    store<Format>(
        hn::MulAdd(hn::Reverse2(Tag<Scalar>(), own), load<Wide<Scalar>>(sines, column, count),
                   hn::Mul(own, load<Wide<Scalar>>(angles, column, count))),
        to, column, count);
  });
}

}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

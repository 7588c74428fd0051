// Row formats: each loads a vector of Scalar from its elements, and stores one rounded to nearest.
// Highway includes this once for each instruction set.
#if defined(ROWPOOL_CPU_FORMATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWPOOL_CPU_FORMATS_INL_H_
#undef ROWPOOL_CPU_FORMATS_INL_H_
#else
#define ROWPOOL_CPU_FORMATS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/types.h"

#if HWY_TARGET == HWY_SCALAR
#error "Highway has no vectors for this processor and compiler: use Clang, or set ROWPOOL_CPU=OFF."
#endif

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class Scalar>
using Tag = hn::ScalableTag<Scalar>;
template <class Scalar>
using Vector = hn::Vec<Tag<Scalar>>;
template <class Scalar>
constexpr int32_t kLanes = hn::MaxLanes(Tag<Scalar>());

using FloatTag = Tag<float>;
using Floats = hn::Vec<FloatTag>;
constexpr FloatTag kFloats;
constexpr hn::Rebind<int32_t, FloatTag> kInts;
constexpr hn::Rebind<uint16_t, FloatTag> kShorts;
using Shorts = hn::Vec<decltype(kShorts)>;

// Elements that are stored as they are summed.
template <class T, FloatType kFloatType>
struct Unrounded {
  using Element = T;
  using Scalar = T;
  static constexpr FloatType kType = kFloatType;

  static HWY_INLINE Vector<T> decode(Vector<T> stored) { return stored; }
  static HWY_INLINE Vector<T> encode(Vector<T> values) { return values; }
};

using Float32 = Unrounded<float, FloatType::kFloat32>;
using Float64 = Unrounded<double, FloatType::kFloat64>;
template <class Scalar>
using Wide = std::conditional_t<std::is_same_v<Scalar, double>, Float64, Float32>;

struct BFloat16 {
  using Element = uint16_t;
  using Scalar = float;
  static constexpr FloatType kType = FloatType::kBFloat16;

  static HWY_INLINE Floats decode(Shorts stored) {
    return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::bfloat16_t, FloatTag>(), stored));
  }
  static HWY_INLINE Shorts encode(Floats values) {
    return hn::BitCast(kShorts, hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, FloatTag>(), values));
  }
};

struct Float16 {
  using Element = uint16_t;
  using Scalar = float;
  static constexpr FloatType kType = FloatType::kFloat16;

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || \
    (HWY_TARGET != HWY_EMU128 && HWY_ARCH_ARM_A64)
  static HWY_INLINE Floats decode(Shorts stored) {
    return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), stored));
  }
  static HWY_INLINE Shorts encode(Floats values) {
    return hn::BitCast(kShorts, hn::DemoteTo(hn::Rebind<hwy::float16_t, FloatTag>(), values));
  }
#else
  // Where the processor has no conversion, Highway's own loses infinities and NaNs.
  static constexpr int kExtraBits = 13;  // Of fp32's mantissa.
  static constexpr int32_t kExtraBias = (127 - 15) << 23;
  static constexpr int32_t kInfinity = 0x7C00;

  static HWY_INLINE auto all(int32_t value) { return hn::Set(kInts, value); }

  static HWY_INLINE Floats decode(Shorts stored) {
    const auto bits = hn::PromoteTo(kInts, stored);
    const auto magnitude = bits & all(0x7FFF);
    const auto shifted = hn::ShiftLeft<kExtraBits>(magnitude);
    const auto wide = hn::IfThenElse(magnitude < all(kInfinity), shifted + all(kExtraBias),
                                     shifted | all(0x7F800000));
    const Floats subnormal = hn::ConvertTo(kFloats, magnitude) * hn::Set(kFloats, 0x1p-24F);
    const auto value = hn::IfThenElse(magnitude < all(0x400), hn::BitCast(kInts, subnormal), wide);
    return hn::BitCast(kFloats, value | hn::ShiftLeft<16>(bits ^ magnitude));
  }

  static HWY_INLINE Shorts encode(Floats values) {
    const auto bits = hn::BitCast(kInts, hn::Abs(values));
    const auto tie_to_even = all(0xFFF) + (hn::ShiftRight<kExtraBits>(bits) & all(1));
    const auto normal = hn::ShiftRight<kExtraBits>(bits - all(kExtraBias) + tie_to_even);
    // Above one half, fp32 is spaced like fp16's subnormals, so the addition does the rounding.
    const Floats half = hn::Set(kFloats, 0.5F);
    const auto subnormal = hn::BitCast(kInts, hn::Abs(values) + half) - hn::BitCast(kInts, half);
    const auto number = hn::IfThenElse(bits < all(kExtraBias + (1 << 23)), subnormal,
                                       hn::Min(normal, all(kInfinity)));
    const auto magnitude = hn::IfThenElse(bits > all(0x7F800000), all(0x7E00), number);
    const auto sign = hn::ShiftRight<16>(hn::BitCast(kInts, values)) & all(0x8000);
    return hn::DemoteTo(kShorts, magnitude | sign);
  }
#endif
};

// Calls visit(Format), for a type that is summed in Scalar.
template <class Scalar, class Visitor>
HWY_INLINE auto visit_format(FloatType type, const Visitor& visit) {
  if constexpr (std::is_same_v<Scalar, double>) {
    return visit(Float64{});
  } else {
    if (type == FloatType::kFloat32) return visit(Float32{});
    return type == FloatType::kFloat16 ? visit(Float16{}) : visit(BFloat16{});
  }
}

template <class Visitor>
HWY_INLINE auto visit_any_format(FloatType type, const Visitor& visit) {
  return type == FloatType::kFloat64 ? visit(Float64{}) : visit_format<float>(type, visit);
}

// A count of elements is an int32_t, or this type, which keeps the long code for part of a vector
// from being compiled at all.
template <class Scalar>
using WholeVector = std::integral_constant<int32_t, kLanes<Scalar>>;

// The other lanes are zero.
template <class LaneTag, class Count>
HWY_INLINE hn::Vec<LaneTag> load_lanes(LaneTag tag, const hn::TFromD<LaneTag>* from,
                                       [[maybe_unused]] Count count) {
  if constexpr (std::is_integral_v<Count>) {
    return hn::LoadN(tag, from, count);
  } else {
    return hn::LoadU(tag, from);
  }
}

// The first `count` lanes of `values`, and then those of `others`.
template <class LaneTag, class Count>
HWY_INLINE hn::Vec<LaneTag> first_lanes([[maybe_unused]] LaneTag tag, [[maybe_unused]] Count count,
                                        hn::Vec<LaneTag> values,
                                        [[maybe_unused]] hn::Vec<LaneTag> others) {
  if constexpr (std::is_integral_v<Count>) {
    return hn::IfThenElse(hn::FirstN(tag, count), values, others);
  } else {
    return values;
  }
}

// Loads `count` elements from `column` on. The other lanes are zero.
template <class Format, class Count>
HWY_INLINE Vector<typename Format::Scalar> load(const void* row, int32_t column, Count count) {
  const hn::Rebind<typename Format::Element, Tag<typename Format::Scalar>> tag;
  const auto* from = static_cast<const typename Format::Element*>(row) + column;
  return Format::decode(load_lanes(tag, from, count));
}

template <class Format, class Count>
HWY_INLINE void store(Vector<typename Format::Scalar> values, void* row, int32_t column,
                      [[maybe_unused]] Count count) {
  const hn::Rebind<typename Format::Element, Tag<typename Format::Scalar>> tag;
  auto* to = static_cast<typename Format::Element*>(row) + column;
  if constexpr (std::is_integral_v<Count>) {
    hn::StoreN(Format::encode(values), tag, to, count);
  } else {
    hn::StoreU(Format::encode(values), tag, to);
  }
}

// Calls visit(column, count) for each vector of a row.
template <class Scalar, class Visitor>
HWY_INLINE void for_each_vector(int32_t dim, const Visitor& visit) {
  int32_t column = 0;
  for (; column + kLanes<Scalar> <= dim; column += kLanes<Scalar>) {
    visit(column, WholeVector<Scalar>{});
  }
  if (column < dim) visit(column, dim - column);
}

// The rules in core/ are scalar, so they run in a plain loop over a vector's lanes, which the
// compiler vectorizes.
using Lanes = std::array<float, kLanes<float>>;

template <class Visitor>
HWY_INLINE void for_each_lane(const Visitor& visit) {
#pragma GCC unroll 1  // Unrolled first, it might stay scalar.
  for (int lane = 0; lane < kLanes<float>; ++lane) visit(lane);
}

HWY_INLINE Floats vector_of(const Lanes& lanes) { return hn::LoadU(kFloats, lanes.data()); }

// NaN stays NaN, which Min and Max do not promise.
template <class Values>
HWY_INLINE Values clamp_magnitude(Values values, Values limit) {
  return hn::IfThenElse(hn::Gt(hn::Abs(values), limit), hn::CopySignToAbs(limit, values), values);
}

// See ConvertRow.
template <class From, class To>
HWY_INLINE void convert_row(const void* from, void* to, int32_t dim, double scale) {
  using Scalar = typename From::Scalar;
  const Vector<Scalar> factor = hn::Set(Tag<Scalar>(), static_cast<Scalar>(scale));
  for_each_vector<Scalar>(dim, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    store<To>(hn::Mul(load<From>(from, column, count), factor), to, column, count);
  });
}

}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

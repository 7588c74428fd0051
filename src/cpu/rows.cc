#include "cpu/rows.h"

#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

template <class Left, class Right>
double multiply_rows(const void* left, const void* right, int32_t dim, float limit) {
  using Scalar = typename Left::Scalar;
  const Tag<Scalar> tag;
  Vector<Scalar> sums = hn::Zero(tag);
  for_each_vector<Scalar>(dim, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    const auto clamped = clamp_magnitude(load<Right>(right, column, count), hn::Set(tag, limit));
    sums = hn::MulAdd(load<Left>(left, column, count), clamped, sums);
  });
  return hn::ReduceSum(tag, sums);
}

template <class Visitor>
auto visit_formats(FloatType first, FloatType second, const Visitor& visit) {
  return visit_any_format(first, [&](auto one) {
    return visit_format<typename decltype(one)::Scalar>(
        second, [&](auto other) { return visit(one, other); });
  });
}

ConvertRow pick_converter(FloatType from, FloatType to) {
  return visit_formats(
      from, to, [](auto one, auto other) { return &convert_row<decltype(one), decltype(other)>; });
}

MultiplyRows pick_multiplier(FloatType left, FloatType right) {
  return visit_formats(left, right, [](auto one, auto other) {
    return &multiply_rows<decltype(one), decltype(other)>;
  });
}

}  // namespace
}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowpool::cpu {

HWY_EXPORT(pick_converter);
HWY_EXPORT(pick_multiplier);

ConvertRow row_converter(FloatType from, FloatType to) {
  return HWY_DYNAMIC_DISPATCH(pick_converter)(from, to);
}

MultiplyRows row_multiplier(FloatType left, FloatType right) {
  return HWY_DYNAMIC_DISPATCH(pick_multiplier)(left, right);
}

}  // namespace rowpool::cpu
#endif

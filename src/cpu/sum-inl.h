// The weighted sum of rows: of a bag's table rows in forward, and of a row's gradients in update.
// Highway includes this once for each instruction set.
#if defined(ROWPOOL_CPU_SUM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWPOOL_CPU_SUM_INL_H_
#undef ROWPOOL_CPU_SUM_INL_H_
#else
#define ROWPOOL_CPU_SUM_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/formats-inl.h"
#include "cpu/prefetch.h"
#include "cpu/readers-inl.h"
#include "cpu/threads.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {

// Where a sum goes, after it is divided.
template <class Scalar>
struct SumTarget {
  void* row;
  FloatType type;
  Scalar divisor;
};

// Sums kVectors vectors of `count` columns each, from `column` on, in registers.
template <int kVectors, class Reader, class Rows, class Count, class Scalar>
HWY_INLINE void sum_tile(const Reader& reader, Rows& rows, Range range, int32_t column, Count count,
                         const SumTarget<Scalar>& target) {
  const Tag<Scalar> tag;
  std::array<Vector<Scalar>, kVectors> sums;
  for (Vector<Scalar>& sum : sums) sum = hn::Zero(tag);
  Vector<Scalar> biases = hn::Zero(tag);
  for (int64_t index = range.begin; index < range.end; ++index) {
    if (const std::byte* later = rows.peek(index + kPrefetchDistance)) {
      reader.request(later, column, kVectors * count);
    }
    const std::byte* row = rows.row(index);
    if (row == nullptr) continue;
    const Vector<Scalar> weight =
        reader.scales(row).weigh(hn::Set(tag, rows.weight(index)), biases);
    for (int vector = 0; vector < kVectors; ++vector) {
      sums[vector] = hn::MulAdd(reader.read(row, column, vector * kLanes<Scalar>, count), weight,
                                sums[vector]);
    }
  }
  if constexpr (Reader::kHasScales) {
    for (Vector<Scalar>& sum : sums) sum = sum + biases;
  }
  if (target.divisor != 1) {
    for (Vector<Scalar>& sum : sums) sum = sum / hn::Set(tag, target.divisor);
  }
  visit_format<Scalar>(target.type, [&](auto format) ROWPOOL_CPU_INLINE_LAMBDA {
    for (int vector = 0; vector < kVectors; ++vector) {
      store<decltype(format)>(sums[vector], target.row, column + (vector * kLanes<Scalar>), count);
    }
  });
}

// Sums rows.weight(i) * rows.row(i) over `range`, in order, and skips the rows that are null.
// rows.peek(i) is the row or null for any later i, even past the range, and has no effect.
// The widest tile leaves half of AVX2's registers free; narrower ones take what remains.
template <int kVectors = 8, class Reader, class Rows, class Scalar>
HWY_INLINE void sum_rows(const Reader& reader, Rows& rows, Range range, int32_t dim,
                         const SumTarget<Scalar>& target, int32_t column = 0) {
  for (; column + (kVectors * kLanes<Scalar>) <= dim; column += kVectors * kLanes<Scalar>) {
    sum_tile<kVectors>(reader, rows, range, column, WholeVector<Scalar>{}, target);
  }
  if (column == dim) return;
  if constexpr (kVectors > 1) {
    sum_rows<kVectors / 2>(reader, rows, range, dim, target, column);
  } else {
    sum_tile<1>(reader, rows, range, column, dim - column, target);
  }
}

}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

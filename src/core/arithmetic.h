#pragma once

#include <cstdint>

#include "core/host_device.h"

namespace rowpool {

// Standard min and max take references, which device code cannot bind to a host constant.
template <class T>
ROWPOOL_HOST_DEVICE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
ROWPOOL_HOST_DEVICE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

template <class T>
ROWPOOL_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
ROWPOOL_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The least n for which 2^n >= value.
ROWPOOL_HOST_DEVICE constexpr int ceil_log2(int64_t value) {
  int bits = 0;
  while ((int64_t{1} << bits) < value) ++bits;
  return bits;
}

// NaN stays NaN.
template <class T>
ROWPOOL_HOST_DEVICE constexpr T clamp(T value, T least, T most) {
  return larger(smaller(value, most), least);
}

// The last index in [first, last] for which `holds` is true, taking it as true for `first`. If
// `holds` is true again after being false, the search still ends inside the range.
template <class Predicate>
ROWPOOL_HOST_DEVICE inline int last_where(int first, int last, const Predicate& holds) {
  while (first < last) {
    const int middle = last - ((last - first) / 2);
    if (holds(middle)) {
      first = middle;
    } else {
      last = middle - 1;
    }
  }
  return first;
}

template <class To, class From>
ROWPOOL_HOST_DEVICE inline To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

}  // namespace rowpool

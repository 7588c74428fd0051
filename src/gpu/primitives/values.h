#pragma once

#include "gpu/vendor/vendor.h"

namespace rowpool::gpu {

// Fused by name, so that every copy that the compiler makes of a loop rounds alike.
ROWPOOL_DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
ROWPOOL_DEVICE double multiply_add(double a, double b, double c) { return fma(a, b, c); }

// A lane's share of a row, decoded: in fp32, or in fp64 for fp64 rows.
template <class Scalar, int kCount>
struct Values {
  Scalar at[kCount];

  ROWPOOL_DEVICE void merge(const Values& other) {
    ROWPOOL_UNROLL
    for (int i = 0; i < kCount; ++i) at[i] += other.at[i];
  }

  ROWPOOL_DEVICE void add(const Values& other, Scalar weight) {
    ROWPOOL_UNROLL
    for (int i = 0; i < kCount; ++i) at[i] = multiply_add(other.at[i], weight, at[i]);
  }

  ROWPOOL_DEVICE void scale(Scalar factor) {
    ROWPOOL_UNROLL
    for (Scalar& value : at) value *= factor;
  }
};

}  // namespace rowpool::gpu

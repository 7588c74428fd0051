#pragma once

#include <cmath>

#include "core/arithmetic.h"

namespace rowpool {

// A cap on the p-norm of a row. A back end joins the terms of the row's elements in any order,
// starting from 0, and multiplies the row by the factor of the result.
template <class Setting>
struct BasicNormLimit {
  Setting max_norm;
  Setting p;

  template <class Scalar>
  [[nodiscard]] ROWPOOL_HOST_DEVICE Scalar term(Scalar element) const {
    const Scalar size = std::fabs(element);
    if (p == 2) return size * size;
    if (p == 0) return size == 0 ? 0 : 1;
    return p == 1 || p == INFINITY ? size : std::pow(size, static_cast<Scalar>(p));
  }

  template <class Scalar>
  [[nodiscard]] ROWPOOL_HOST_DEVICE Scalar join(Scalar a, Scalar b) const {
    const Scalar sum = a + b;
    return p == INFINITY && !std::isnan(sum) ? larger(a, b) : sum;
  }

  // Exactly 1 if the row is within the limit.
  template <class Scalar>
  [[nodiscard]] ROWPOOL_HOST_DEVICE Scalar factor(Scalar joined) const {
    Scalar norm = joined;
    if (p == 2) {
      norm = std::sqrt(joined);
    } else if (p != 0 && p != 1 && p != INFINITY) {
      norm = std::pow(joined, static_cast<Scalar>(1 / p));
    }
    const auto limit = static_cast<Scalar>(max_norm);
    return norm > limit ? limit / (norm + static_cast<Scalar>(1e-7)) : 1;
  }
};

using NormLimit = BasicNormLimit<double>;

}  // namespace rowpool

#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "gpu/vendor/vendor.h"

// Quicker forms of last_where.
namespace rowpool::gpu {

// For a long range: a round's probes are in flight together.
template <class Predicate>
ROWPOOL_DEVICE int last_where_in_few_rounds(int first, int last, const Predicate& holds) {
  constexpr int kWays = 8;
  ROWPOOL_NO_UNROLL
  while (first < last) {
    const int step = ((last - first) / kWays) + 1;
    int passed = 0;
    ROWPOOL_UNROLL
    for (int i = 1; i < kWays; ++i) {
      const int distance = smaller(i * step, last - first);
      passed += holds(first + distance) ? 1 : 0;
    }
    first += smaller(passed * step, last - first);
    last = first + smaller(last - first, step - 1);
  }
  return first;
}

// Quicker when the answer is usually near `first`.
template <class Predicate>
ROWPOOL_DEVICE int last_where_near(int first, int last, const Predicate& holds) {
  int64_t step = 1;
  for (; step <= last - first && holds(static_cast<int>(first + step)); step *= 2) {
    first += static_cast<int>(step);
  }
  return last_where(first, static_cast<int>(smaller<int64_t>(first + step - 1, last)), holds);
}

// The whole block calls it, and each thread probes once a round: three rounds cover millions.
template <class Predicate>
ROWPOOL_DEVICE int last_where_in_block(int threads, int first, int last, const Predicate& holds) {
  while (first < last) {
    const int step = ceil_div(last - first, threads);
    const int distance = (thread_index() + 1) * step;
    first += step * count_in_block(distance <= last - first && holds(first + distance));
    last = first + smaller(last - first, step - 1);
  }
  return first;
}

}  // namespace rowpool::gpu

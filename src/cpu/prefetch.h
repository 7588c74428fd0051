#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace rowpool::cpu {

constexpr ptrdiff_t kLineBytes = 64;
constexpr int kFarthestPrefetch = 64;

// How many lookups ahead a row is requested. About 64 lines keep a core's reads in flight.
constexpr int prefetch_distance(int64_t row_bytes) {
  return static_cast<int>(std::clamp<int64_t>(64 * kLineBytes / row_bytes, 8, kFarthestPrefetch));
}

// The processor follows a row of more than kMostBytes by itself.
// Always inlined, because a compiler may delete a call that has no effect but prefetching.
template <ptrdiff_t kMostBytes = 1024>
[[gnu::always_inline]] inline void prefetch(const std::byte* data, ptrdiff_t bytes) {
  const ptrdiff_t last = std::min(bytes, kMostBytes) - 1;
  __builtin_prefetch(data);
  if constexpr (kMostBytes > kLineBytes) {
    for (ptrdiff_t at = kLineBytes; at < last; at += kLineBytes) __builtin_prefetch(data + at);
  }
  __builtin_prefetch(data + last);
}

}  // namespace rowpool::cpu

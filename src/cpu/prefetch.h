#pragma once

#include <algorithm>
#include <cstddef>

namespace rowpool::cpu {

// How many lookups ahead a row is requested: enough to cover a read from memory.
constexpr int kPrefetchDistance = 16;

// Always inlined, because a compiler may delete a call that has no effect but prefetching.
[[gnu::always_inline]] inline void prefetch(const std::byte* data, ptrdiff_t bytes) {
  constexpr ptrdiff_t kLineBytes = 64;
  constexpr ptrdiff_t kMostBytes = 1024;  // The processor follows a longer row by itself.
  const ptrdiff_t last = std::min(bytes, kMostBytes) - 1;
  for (ptrdiff_t offset = 0; offset < last; offset += kLineBytes) __builtin_prefetch(data + offset);
  __builtin_prefetch(data + last);
}

}  // namespace rowpool::cpu

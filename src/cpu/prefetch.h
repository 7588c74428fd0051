#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace rowpool::cpu {

constexpr ptrdiff_t kLineBytes = 64;
constexpr int kFarthestPrefetch = 64;
// Less is likely to be in a core's own cache.
constexpr int64_t kLeastBytesToPrefetch = 1 << 20;

// kAligned is for rows that touch no more lines than their bytes need.
enum class Prefetching : uint8_t { kNone, kAligned, kAnyRows };

[[gnu::always_inline]] inline bool is_unlikely(bool condition) {
  return __builtin_expect(static_cast<int64_t>(condition), 0) != 0;
}

// It may lie outside any object, as that of a bad id does.
[[gnu::always_inline]] inline const std::byte* address_at(const void* base, uintptr_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const std::byte*>(reinterpret_cast<uintptr_t>(base) + offset);
}

// How many lookups ahead a row is requested. With skewed ids most are cached already, so it takes a
// few hundred lines to keep a core's reads in flight.
constexpr int prefetch_distance(int64_t row_bytes) {
  return static_cast<int>(std::clamp<int64_t>(256 * kLineBytes / row_bytes, 8, kFarthestPrefetch));
}

// A prefetch never faults, so these take any address. They are always inlined, because a compiler
// may delete a call that has no effect but prefetching.
[[gnu::always_inline]] inline void prefetch_at(const void* base, ptrdiff_t offset) {
  __builtin_prefetch(address_at(base, offset));
}

// Of kBytes from `offset` on, but for the last line if they are not aligned.
template <ptrdiff_t kBytes>
[[gnu::always_inline]] inline void prefetch_lines(const void* base, ptrdiff_t offset) {
#pragma GCC unroll 16
  for (ptrdiff_t at = 0; at < kBytes; at += kLineBytes) prefetch_at(base, offset + at);
}

[[gnu::always_inline]] inline void prefetch(const void* data, ptrdiff_t bytes) {
  constexpr ptrdiff_t kMostBytes = 2048;  // The processor follows a longer row by itself.
  const ptrdiff_t last = std::min(bytes, kMostBytes) - 1;
  for (ptrdiff_t at = 0; at < last; at += kLineBytes) prefetch_at(data, at);
  prefetch_at(data, last);
}

}  // namespace rowpool::cpu

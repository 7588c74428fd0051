#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "cpu/prefetch.h"
#include "cpu/threads.h"

// Copies of any alignment, most of them too short to repay a call of memcpy.
namespace rowpool::cpu {

template <int64_t kBytes>
struct FixedCopy {
  void operator()(const std::byte* from, std::byte* to) const { std::memcpy(to, from, kBytes); }
};

// Of kBytes to twice as many, as two parts that overlap.
template <int64_t kBytes>
struct TwoPartCopy {
  int64_t bytes;

  void operator()(const std::byte* from, std::byte* to) const {
    std::memcpy(to, from, kBytes);
    std::memcpy(to + bytes - kBytes, from + bytes - kBytes, kBytes);
  }
};

// Of more than a line. It requests the lines that are written next, which memcpy would wait for.
struct LineCopy {
  static constexpr int64_t kMostBytes = 4096;  // memcpy writes a longer row without reading it.

  int64_t bytes;

  void operator()(const std::byte* from, std::byte* to) const {
    if (bytes > kMostBytes) {
      std::memcpy(to, from, bytes);
      return;
    }
    const int64_t last = bytes - kLineBytes;
    for (int64_t at = 0; at < last; at += kLineBytes) copy_line(from + at, to + at);
    copy_line(from + last, to + last);
  }

  [[gnu::always_inline]] static void copy_line(const std::byte* from, std::byte* to) {
    prefetch_at(to, 16 * kLineBytes);
    std::memcpy(to, from, kLineBytes);
  }
};

// Calls visit(copy), where copy(from, to) moves `bytes`, which is at least kBytes.
template <int64_t kBytes = 1, class Visitor>
void visit_copy(int64_t bytes, const Visitor& visit) {
  if constexpr (kBytes > kLineBytes) {
    visit(LineCopy{bytes});
  } else if (bytes == kBytes) {
    visit(FixedCopy<kBytes>{});
  } else if (bytes >= 2 * kBytes) {
    visit_copy<2 * kBytes>(bytes, visit);
  } else if constexpr (kBytes > 1) {
    visit(TwoPartCopy<kBytes>{bytes});
  }
}

// Of `count` items of `bytes` each. The strides are in bytes.
struct StridedCopy {
  int64_t count;
  int64_t bytes;
  int64_t from_stride;
  int64_t to_stride;

  void operator()(const std::byte* from, std::byte* to) const;
};

void zero_bytes(const Threads& threads, std::byte* data, int64_t bytes);

}  // namespace rowpool::cpu

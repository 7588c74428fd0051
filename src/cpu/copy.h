#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

// Copies of a few bytes, of any alignment, that are too short to repay a call of memcpy.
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

// Calls visit(copy), where copy(from, to) moves `bytes`, which is at least kBytes.
template <int64_t kBytes = 1, class Visitor>
void visit_copy(int64_t bytes, const Visitor& visit) {
  if constexpr (kBytes > 128) {
    visit([bytes](const std::byte* from, std::byte* to) { std::memcpy(to, from, bytes); });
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

}  // namespace rowpool::cpu

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "conformance/harness/device.h"

// A buffer's bytes on the host, with the gaps between its rows.
namespace conformance {

// Takes rows out of an image, so that only the bytes that nothing may write are left.
inline Bytes cut_rows(Bytes& image, int64_t start, int64_t count, int64_t bytes_each,
                      int64_t stride, uint8_t filler = Buffer::kSentinel) {
  Bytes rows(count * bytes_each, filler);
  for (int64_t row = 0; row < count; ++row) {
    const auto first = image.begin() + start + (row * stride);
    std::swap_ranges(first, first + bytes_each, rows.begin() + (row * bytes_each));
  }
  return rows;
}

inline bool is_sentinel(const uint8_t* bytes, size_t count, uint8_t sentinel = Buffer::kSentinel) {
  return std::all_of(bytes, bytes + count, [&](uint8_t byte) { return byte == sentinel; });
}

}  // namespace conformance

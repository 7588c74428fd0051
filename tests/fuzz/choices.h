#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "rowpool/rowpool.h"

namespace fuzz {

// Reads an input's bytes as decisions. Zeros, which also follow its end, give small valid calls.
class Choices {
 public:
  Choices(const uint8_t* data, size_t size) : next_(data), end_(data + size) {
    bad_in_256_ = pick({0, 1, 1, 2, 4});
  }

  uint8_t byte() { return next_ == end_ ? 0 : *next_++; }
  bool one_in(int count) { return below(count) == count - 1; }
  bool flip() { return one_in(2); }
  // Whether to break a rule here.
  bool misbehaves() { return byte() > 255 - bad_in_256_; }

  int64_t below(int64_t limit) {
    uint64_t value = 0;
    for (int64_t rest = limit - 1; rest > 0; rest >>= 8) value = (value << 8) | byte();
    return limit <= 0 ? 0 : static_cast<int64_t>(value % limit);
  }

  template <class T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[below(static_cast<int64_t>(values.size()))];
  }

  // From `least` to about `most`: mostly small, and often beside a power of two.
  int64_t length(int64_t least, int64_t most) {
    const int kind = byte() % 8;
    if (kind < 4) return least + below(most < 9 ? most : 9);
    const int64_t scale = int64_t{2} << below(std::ilogb(most));
    if (kind == 4) return scale;
    return kind == 5 ? scale - 1 + below(3) : least + below(scale);
  }

  // Beside `valid`, a limit or a power of two.
  int64_t wild(int64_t valid) {
    const auto anchor = flip()
                            ? uint64_t{1} << below(64)
                            : pick<uint64_t>({0, static_cast<uint64_t>(valid), ROWPOOL_MAX_ROWS,
                                              static_cast<uint64_t>(valid) * 2, ROWPOOL_MAX_COUNT,
                                              static_cast<uint64_t>(valid) + (1ULL << 32),
                                              uint64_t{1} << 63, 0 - static_cast<uint64_t>(valid)});
    return static_cast<int64_t>(anchor + below(5) - 2);
  }

  // These give `valid`, unless the input misbehaves.

  int64_t number(int64_t valid) { return misbehaves() ? wild(valid) : valid; }

  int32_t option(int32_t valid) {
    if (!misbehaves()) return valid;
    return static_cast<int32_t>(flip() ? below(18) - 1 : wild(valid));
  }

  double real(double valid) {
    return misbehaves() ? pick<double>({0, 1, -1, NAN, INFINITY, 1e300, 3e38, 1e-310}) : valid;
  }

  rowpool_dtype float_type() {
    return option(pick({ROWPOOL_FLOAT32, ROWPOOL_FLOAT16, ROWPOOL_BFLOAT16}));
  }

  rowpool_dtype quantized_type() { return option(ROWPOOL_FLOAT8 + static_cast<int>(below(7))); }
  rowpool_dtype index_type() { return option(pick({ROWPOOL_INT64, ROWPOOL_INT32})); }

  rowpool_float8 float8(rowpool_dtype dtype) {
    const bool is_set = dtype == ROWPOOL_FLOAT8 && flip();
    return {static_cast<int16_t>(option(is_set ? 1 + static_cast<int>(below(7)) : 0)),
            static_cast<int16_t>(option(is_set ? 1 + static_cast<int>(below(119)) : 0))};
  }

  // 0, or room for `columns` and perhaps a gap.
  int64_t stride(int64_t columns) {
    return number(one_in(3) && columns < INT32_MAX ? columns + below(9) : 0);
  }

 private:
  const uint8_t* next_;
  const uint8_t* end_;
  int bad_in_256_ = 0;
};

}  // namespace fuzz

#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gpu/primitives/formats.h"
#include "gpu/primitives/lane_group.h"
#include "gpu/tuning/backward.h"

namespace rowpool::gpu {

// A lane's quads of a row, kStripeColumns apart, still encoded. In the calls, `at` is the lane's
// first column and `count` the columns from there to the row's end. With kWide, the caller knows
// that each quad is aligned, and either whole or absent.
template <class Scalar, int kQuads, bool kWide>
class Stripes {
 public:
  static constexpr int kColumns = kQuads * kQuad;
  using Decoded = Values<Scalar, kColumns>;

  // This lane's first, in one of the moves in which a group covers a row.
  ROWPOOL_DEVICE static int32_t column_of(LaneGroup group, int sweep) {
    const int within = group.lane() & (kStripeLanes - 1);
    return (((sweep * warp_size()) + group.lane() - within) * kColumns) + (within * kQuad);
  }

  // Leaves the quads past the row's end as they were.
  template <class Memory>
  ROWPOOL_DEVICE void load(FloatType type, const std::byte* at, int count) {
    const auto load_as = [&](auto format) {
      using Stored = Piece<decltype(format), kQuad>;
      for_each_quad<Stored>(at, count, [&](int quad, int byte, int left, auto is_wide) {
        const auto words = decltype(is_wide)::value
                               ? load_wide<Memory, Stored::kWords>(at + byte)
                               : load_units<Memory, Stored::kWords, Unit<Stored>>(
                                     at + byte, left * Stored::kElementBytes);
        ROWPOOL_UNROLL
        for (int i = 0; i < Stored::kWords; ++i) words_[quad][i] = words.at[i];
      });
    };
    if (std::is_same_v<Scalar, double> || type == FloatType::kFloat32) {
      load_as(ExactFormat<Scalar>{});
    } else {
      load_as(Float16{});
    }
  }

  [[nodiscard]] ROWPOOL_DEVICE Decoded decode(FloatType type) const {
    Decoded values;
    switch_format<Scalar>(type, [&](auto format) {
      ROWPOOL_UNROLL
      for (int i = 0; i < kColumns; ++i) {
        values.at[i] = decltype(format)::decode(words_[i / kQuad], i % kQuad);
      }
    });
    return values;
  }

  template <class Memory>
  ROWPOOL_DEVICE static void store(FloatType type, std::byte* at, int count,
                                   const Decoded& values) {
    switch_format<Scalar>(type, [&](auto format) {
      using Stored = Piece<decltype(format), kQuad>;
      for_each_quad<Stored>(at, count, [&](int quad, int byte, int left, auto is_wide) {
        Words<Stored::kWords> words;
        ROWPOOL_UNROLL
        for (int i = 0; i < Stored::kWords; ++i) {
          words.at[i] = decltype(format)::encode(values.at + (quad * kQuad), i);
        }
        decltype(is_wide)::value ? store_wide<Memory>(at + byte, words)
                                 : store_elements<Memory, Stored>(at + byte, left, words);
      });
    });
  }

 private:
  template <class Stored>
  using Unit = std::conditional_t<Stored::kElementBytes == 2, uint16_t, uint32_t>;

  template <class Stored, class Visitor>
  ROWPOOL_DEVICE static void for_each_quad(const std::byte* at, int count, const Visitor& visit) {
    const auto visit_all = [&](auto is_wide) {
      ROWPOOL_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) {
        const int column = quad * kStripeColumns;
        if (column < count) visit(quad, column * Stored::kElementBytes, count - column, is_wide);
      }
    };
    constexpr int kBytes = Stored::kElementBytes;
    if (kWide || is_multiple(at, count * kBytes, kQuad * kBytes)) {
      return visit_all(std::true_type{});
    }
    if constexpr (!kWide) visit_all(std::false_type{});
  }

  template <class Memory, class Stored>
  ROWPOOL_DEVICE static void store_elements(std::byte* at, int count,
                                            const Words<Stored::kWords>& words) {
    ROWPOOL_UNROLL
    for (int byte = 0; byte < 4 * Stored::kWords; byte += sizeof(Unit<Stored>)) {
      if (byte / Stored::kElementBytes >= count) continue;
      Memory::store(at + byte, static_cast<Unit<Stored>>(words.at[byte / 4] >> (8 * (byte % 4))));
    }
  }

  uint32_t words_[kQuads][sizeof(Scalar)] = {};
};

}  // namespace rowpool::gpu

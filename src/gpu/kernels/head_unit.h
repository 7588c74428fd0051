#pragma once

#include <cstddef>
#include <cstdint>

#include "core/quantization.h"
#include "gpu/primitives/formats.h"
#include "gpu/tuning/rope.h"
#include "ops/rope.h"

// A lane's unit of a head: two runs of elements. The first runs of a span's units lie side by side,
// and then their second runs, so a warp's accesses are dense under either pairing.
namespace rowpool::gpu {

struct Run {
  int32_t column;
  int32_t left;  // In its half of the span. May be more than a run holds, or below 1.

  [[nodiscard]] ROWPOOL_DEVICE uint64_t offset(int element_bytes) const {
    return uint64_t{static_cast<uint32_t>(column)} * element_bytes;
  }
};

struct UnitPlace {
  Run runs[2];
  // The unit's pairs are two ranges of half a run each, which start here.
  int32_t first_pairs[2];
  bool is_rotated;

  // Past the last unit, both runs are absent.
  template <int kRun, bool kWide>
  ROWPOOL_DEVICE static UnitPlace of(int unit, const RopeTensor& tensor, const HeadUnits& units,
                                     bool adjacent_pairs) {
    const bool is_rotated = unit < units.rotated;
    int start = tensor.rotary_offset;
    int length = tensor.rotary_dim;
    if (!is_rotated) {
      const bool is_front = unit < units.through_front;
      start = is_front ? 0 : start + length;
      length = is_front ? tensor.rotary_offset : tensor.dim - start;
      if (unit >= units.all) length = 0;
      unit -= is_front ? units.rotated : units.through_front;
    }
    const bool pairs_halves = is_rotated && !adjacent_pairs;
    const int whole_runs = static_cast<int>(ceil_div<uint32_t>(length, 2 * kRun)) * kRun;
    const int half = kWide || pairs_halves ? length >> 1 : smaller(whole_runs, length);
    const int skip = unit * kRun;
    return {{{start + skip, half - skip}, {start + half + skip, length - half - skip}},
            {first_pair<kRun>(0, skip, half, pairs_halves),
             first_pair<kRun>(1, skip, half, pairs_halves)},
            is_rotated};
  }

  // Of a whole unit, in a rotated span that starts at column 0.
  template <int kRun>
  ROWPOOL_DEVICE static UnitPlace of_whole(int unit, int pairs, bool adjacent_pairs) {
    const int skip = unit * kRun;
    return {{{skip, kRun}, {pairs + skip, kRun}},
            {first_pair<kRun>(0, skip, pairs, !adjacent_pairs),
             first_pair<kRun>(1, skip, pairs, !adjacent_pairs)},
            true};
  }

 private:
  template <int kRun>
  ROWPOOL_DEVICE static int first_pair(int range, int skip, int half, bool pairs_halves) {
    return pairs_halves ? skip + (range * kRun / 2) : ((range * half) + skip) >> 1;
  }
};

// A unit's elements as they are stored. With kWide, its runs are aligned, and whole or absent.
template <class Format, int kRun, bool kWide>
struct StoredUnit {
  using Half = Piece<Format, kRun>;
  using Decoded = Values<typename Format::Scalar, 2 * kRun>;

  Half halves[2];

  // Zeros if the head is not present.
  template <class Memory>
  ROWPOOL_DEVICE static StoredUnit load(const std::byte* head, const UnitPlace& place,
                                        bool is_present = true) {
    StoredUnit unit;
    ROWPOOL_UNROLL
    for (int i = 0; i < 2; ++i) {
      const std::byte* at = head + place.runs[i].offset(Half::kElementBytes);
      const int left = place.runs[kWide ? 0 : i].left;
      unit.halves[i] = Half::template load<Memory, kWide>(at, is_present ? left : 0);
    }
    return unit;
  }

  // With kWide, the unit must be present.
  ROWPOOL_DEVICE void store(std::byte* head, const UnitPlace& place) const {
    ROWPOOL_UNROLL
    for (int i = 0; i < 2; ++i) {
      std::byte* at = head + place.runs[i].offset(Half::kElementBytes);
      if constexpr (kWide) {
        store_wide<Mutable>(at, halves[i].words);
      } else {
        store_words<Mutable, Half::kWords, Half::kElementBytes>(
            at, place.runs[i].left * Half::kElementBytes, halves[i].words);
      }
    }
  }

  [[nodiscard]] ROWPOOL_DEVICE Decoded decode() const {
    Decoded values;
    ROWPOOL_UNROLL
    for (int i = 0; i < 2 * kRun; ++i) values.at[i] = halves[i / kRun][i % kRun];
    return values;
  }

  ROWPOOL_DEVICE static StoredUnit encode(const Decoded& values) {
    StoredUnit unit;
    ROWPOOL_UNROLL
    for (int i = 0; i < 2 * Half::kWords; ++i) {
      unit.halves[i / Half::kWords].words.at[i % Half::kWords] = Format::encode(values.at, i);
    }
    return unit;
  }
};

template <CacheCodes kCodes, bool kWide, int kCount>
ROWPOOL_DEVICE void store_as_float8(std::byte* head, const UnitPlace& place,
                                    const Values<float, kCount>& values) {
  constexpr int kRun = kCount / 2;
  ROWPOOL_UNROLL
  for (int run = 0; run < 2; ++run) {
    uint64_t codes = 0;
    ROWPOOL_UNROLL
    for (int i = 0; i < kRun; i += 2) {
      const int first = (run * kRun) + i;
      codes |= uint64_t{pack_float8<kCodes>(values.at[first], values.at[first + 1])} << (8 * i);
    }
    std::byte* at = head + place.runs[run].offset(1);
    if constexpr (!kWide) {
      store_bytes<Mutable>(at, smaller(place.runs[run].left, kRun), codes);
    } else if constexpr (kRun == 8) {
      Mutable::store(at, bit_cast<Word64>(codes));
    } else {
      Mutable::store(at, static_cast<uint32_t>(codes));
    }
  }
}

// Calls visit(Format{}) inside a kernel, for a table or weights that go with data of DataFormat.
template <class DataFormat, class Visitor>
ROWPOOL_DEVICE void switch_factor_format(FloatType type, const Visitor& visit) {
  using Exact = ExactFormat<typename DataFormat::Scalar>;
  if (Exact::kType == DataFormat::kType || type == Exact::kType) {
    visit(Exact{});
  } else {
    visit(DataFormat{});
  }
}

}  // namespace rowpool::gpu

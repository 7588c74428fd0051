#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/quantization.h"
#include "gpu/primitives/formats.h"

// How forward reads a table. A row format is a lane's piece of a row, still encoded, so that
// several can be in flight: load() fetches it, decode() gives its values, and add_to() adds them to
// a sum. With kWide, the table has whole, aligned words, and load() skips its tests.
namespace rowpool::gpu {

// Where a lane's piece lies, in one row.
struct PieceAddress {
  const std::byte* elements;
  int32_t scales_offset;  // From there to the row's scales.
  int32_t columns;        // From its first to the row's end: at least 1.
  Coding coding;
  bool is_present;  // If not, the piece is zeros.
};

// Those of a piece's loads that start inside the row. Behind front scales, the last one alone
// reaches all the row's sectors, so it goes first.
template <int kWords, int kWordsEach, int kBits>
ROWPOOL_DEVICE Words<kWords> load_whole_words(const PieceAddress& at) {
  Words<kWords> words{};
  ROWPOOL_UNROLL
  for (int first = kWords - kWordsEach; first >= 0; first -= kWordsEach) {
    if (!at.is_present || (first > 0 && at.columns <= first * 32 / kBits)) continue;
    const Words<kWordsEach> part =
        load_wide<ReadOnly, kWordsEach>(at.elements + (first * sizeof(uint32_t)));
    ROWPOOL_UNROLL
    for (int i = 0; i < kWordsEach; ++i) words.at[first + i] = part.at[i];
  }
  return words;
}

template <class Format, int kColumns, bool kWide>
struct FloatRow : Piece<Format, kColumns> {
  using Base = Piece<Format, kColumns>;
  static constexpr int kBits = 8 * Base::kElementBytes;
  static constexpr bool kHasScales = false;
  // Narrow loads, and two loads a piece, take more registers.
  static constexpr int kInFlight = kWide && Base::kWords == 4 ? kRowsInFlight : 2;

  ROWPOOL_DEVICE static FloatRow load(const PieceAddress& at) {
    if constexpr (kWide) return {{load_whole_words<Base::kWords, 4, kBits>(at)}};
    return {Base::template load<ReadOnly>(at.elements, at.is_present ? at.columns : 0)};
  }
};

// For a table that is not wide, but whose rows are whole, aligned Units. With no test of each
// address, the lanes never part, and so several rows' loads overlap.
template <class Format, class Unit>
struct FloatRowInUnits : FloatRow<Format, kPieceElements<Format>, false> {
  using Base = Piece<Format, kPieceElements<Format>>;
  // A load for each element leaves registers for fewer rows.
  static constexpr int kInFlight = sizeof(Unit) > Base::kElementBytes ? kRowsInFlight : 2;

  ROWPOOL_DEVICE static FloatRowInUnits load(const PieceAddress& at) {
    const int bytes = at.is_present ? at.columns * Base::kElementBytes : 0;
    return {{{load_units<ReadOnly, Base::kWords, Unit>(at.elements, bytes)}}};
  }
};

using ServedValues = Values<float, kServedColumns>;

template <int kBits, bool kWide>
ROWPOOL_DEVICE auto load_codes(const PieceAddress& at) {
  constexpr int kBytes = kServedColumns * kBits / 8;
  if constexpr (!kWide) {
    return load_bytes<kBytes>(at.elements, at.is_present ? ceil_div(at.columns * kBits, 8) : 0);
  } else if constexpr (kBytes == 2) {
    return Words<1>{{at.is_present ? ReadOnly::load<uint16_t>(at.elements) : 0U}};
  } else {
    return load_whole_words<kBytes / 4, 1, kBits>(at);
  }
}

template <bool kWide>
struct Float8Row {
  static constexpr int kBits = 8;
  static constexpr bool kHasScales = false;
  static constexpr int kInFlight = kWide ? kRowsInFlight : 1;

  Words<2> codes;
  Coding coding;

  ROWPOOL_DEVICE static Float8Row load(const PieceAddress& at) {
    return {load_codes<kBits, kWide>(at), at.coding};
  }

  [[nodiscard]] ROWPOOL_DEVICE ServedValues decode() const {
    const Float8 format(coding);
    ServedValues values;
    ROWPOOL_UNROLL
    for (int i = 0; i < kServedColumns; ++i) {
      values.at[i] = format.decode(codes.at[i / 4] >> (8 * (i % 4)));
    }
    return values;
  }

  ROWPOOL_DEVICE void add_to(ServedValues& sum, float weight) const { sum.add(decode(), weight); }
};

// Front and back differ only in where the scales are.
template <int kCodeBits, class Scales, bool kWide>
struct IntegerRow {
  static constexpr int kBits = kCodeBits;
  static constexpr bool kHasScales = true;
  static constexpr bool kHasHalfScales = std::is_same_v<Scales, Float16>;
  static constexpr int kInFlight = kWide ? kRowsInFlight : 1 + int{kBits < 8};
  static constexpr int kScalesWords = kHasHalfScales ? 1 : 2;

  Words<ceil_div(kServedColumns* kBits, 32)> codes;
  Words<kScalesWords> scales;

  ROWPOOL_DEVICE static IntegerRow load(const PieceAddress& at) {
    IntegerRow row{load_codes<kBits, kWide>(at), {}};
    if (!at.is_present) return row;
    if constexpr (kWide) {
      ROWPOOL_UNROLL
      for (int i = 0; i < kScalesWords; ++i) {
        row.scales.at[i] =
            ReadOnly::load<uint32_t>(at.elements + at.scales_offset + (i * sizeof(uint32_t)));
      }
    } else {
      row.scales = load_bytes<4 * kScalesWords>(at.elements + at.scales_offset, 4 * kScalesWords);
    }
    return row;
  }

  [[nodiscard]] ROWPOOL_DEVICE float scale() const { return Scales::decode(scales.at, 0); }
  [[nodiscard]] ROWPOOL_DEVICE float bias() const { return Scales::decode(scales.at, 1); }

  // Converting an integer is slow. Instead the code becomes the low bits of 2^23.
  [[nodiscard]] ROWPOOL_DEVICE float code(int i) const {
    constexpr uint32_t kLowCodeOfEachByte = kMask * 0x01010101;
    constexpr float kTwoTo23 = 0x1p23F;
    const uint32_t bytes = (codes.at[i * kBits / 32] >> (i * kBits % 8)) & kLowCodeOfEachByte;
    return bit_cast<float>(with_low_byte(bit_cast<uint32_t>(kTwoTo23), bytes, i * kBits % 32 / 8)) -
           kTwoTo23;
  }

  // Quicker still: masked where it lies, it is a subnormal float, the code times 2^(shift - 149).
  // That holds for the low 24 bits of a word.
  ROWPOOL_DEVICE static constexpr int shift_of(int i) { return i * kBits % 32 % 24; }

  [[nodiscard]] ROWPOOL_DEVICE float subnormal_code(int i) const {
    const uint32_t word = codes.at[i * kBits / 32] >> (i * kBits % 32 / 24 * 24);
    return bit_cast<float>(word & (kMask << shift_of(i)));
  }

  [[nodiscard]] ROWPOOL_DEVICE ServedValues decode() const {
    ServedValues values;
    ROWPOOL_UNROLL
    for (int i = 0; i < kServedColumns; ++i) values.at[i] = multiply_add(code(i), scale(), bias());
    return values;
  }

 private:
  static constexpr uint32_t kMask = (1U << kBits) - 1;
};

}  // namespace rowpool::gpu

#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arithmetic.h"
#include "core/types.h"
#include "gpu/primitives/lane_group.h"
#include "gpu/primitives/wide_access.h"

// A format says how elements lie in a 32-bit word. Rows, outputs and gradients all use these.
namespace rowpool::gpu {

struct Float32 {
  static constexpr FloatType kType = FloatType::kFloat32;
  static constexpr int kPerWord = 1;
  ROWPOOL_DEVICE static float decode(uint32_t word, int /*index*/) { return bit_cast<float>(word); }
  ROWPOOL_DEVICE static uint32_t encode(const float* from) { return bit_cast<uint32_t>(from[0]); }
};

struct Float16 {
  static constexpr FloatType kType = FloatType::kFloat16;
  static constexpr int kPerWord = 2;
  ROWPOOL_DEVICE static float decode(uint32_t word, int index) {
    return unpack_float16(word, index);
  }
  ROWPOOL_DEVICE static uint32_t encode(const float* from) {
    return pack_float16(from[0], from[1]);
  }
};

struct BFloat16 {
  static constexpr FloatType kType = FloatType::kBFloat16;
  static constexpr int kPerWord = 2;
  ROWPOOL_DEVICE static float decode(uint32_t word, int index) {
    return bit_cast<float>(index == 0 ? word << 16 : word & 0xFFFF0000);
  }
  ROWPOOL_DEVICE static uint32_t encode(const float* from) {
    return pack_bfloat16(from[0], from[1]);
  }
};

// Calls visit(Format{}) for `type`, to choose a kernel.
template <class Visitor>
void visit_format(FloatType type, const Visitor& visit) {
  switch (type) {
    case FloatType::kFloat32:
      return visit(Float32{});
    case FloatType::kFloat16:
      return visit(Float16{});
    case FloatType::kBFloat16:
      return visit(BFloat16{});
  }
}

// kElements adjacent elements of a row, still encoded: a load need not have arrived until its
// piece is decoded, so that several can be in flight.
template <class Format, int kElements>
struct Piece {
  static constexpr int kWords = kElements / Format::kPerWord;
  static constexpr int kElementBytes = 4 / Format::kPerWord;

  Words<kWords> words;

  // `count` is the elements left in the row, so it may be above kElements or below 1. With
  // kWide, the caller knows that the piece is aligned, and either whole or absent.
  template <class Memory, bool kWide = false>
  ROWPOOL_DEVICE static Piece load(const std::byte* at, int count) {
    if constexpr (kWide) {
      return count > 0 ? Piece{load_wide<Memory, kWords>(at)} : Piece{};
    } else {
      return {load_words<Memory, kWords, kElementBytes>(at, count * kElementBytes)};
    }
  }

  template <class Memory>
  ROWPOOL_DEVICE static void store(std::byte* at, int count, const Floats<kElements>& values) {
    Words<kWords> encoded;
    ROWPOOL_UNROLL
    for (int i = 0; i < kWords; ++i) {
      encoded.at[i] = Format::encode(&values.at[i * Format::kPerWord]);
    }
    store_words<Memory, kWords, kElementBytes>(at, count * kElementBytes, encoded);
  }

  ROWPOOL_DEVICE float operator[](int i) const {
    return Format::decode(words.at[i / Format::kPerWord], i % Format::kPerWord);
  }

  [[nodiscard]] ROWPOOL_DEVICE Floats<kElements> decode() const {
    Floats<kElements> values;
    ROWPOOL_UNROLL
    for (int i = 0; i < kElements; ++i) values.at[i] = (*this)[i];
    return values;
  }

  // Fused by name, so that every copy that the compiler makes of a loop rounds alike.
  ROWPOOL_DEVICE void add_to(Floats<kElements>& sum, float scale) const {
    ROWPOOL_UNROLL
    for (int i = 0; i < kElements; ++i) sum.at[i] = fmaf((*this)[i], scale, sum.at[i]);
  }
};

// Rounds to a type that is known only at run time, and stores the first `count` elements.
template <class Memory, int kElements>
ROWPOOL_DEVICE void store_as(FloatType type, std::byte* at, int count,
                             const Floats<kElements>& values) {
  if (type == FloatType::kFloat32) {
    Piece<Float32, kElements>::template store<Memory>(at, count, values);
  } else if (type == FloatType::kFloat16) {
    Piece<Float16, kElements>::template store<Memory>(at, count, values);
  } else {
    Piece<BFloat16, kElements>::template store<Memory>(at, count, values);
  }
}

// Four elements of a type that is known only at run time.
struct AnyQuad {
  Words<4> words;

  template <class Memory>
  ROWPOOL_DEVICE static AnyQuad load(FloatType type, const std::byte* at, int count) {
    if (type == FloatType::kFloat32) return {Piece<Float32, 4>::load<Memory>(at, count).words};
    const Words<2> halves = Piece<Float16, 4>::load<Memory>(at, count).words;
    return {{{halves.at[0], halves.at[1], 0, 0}}};
  }

  [[nodiscard]] ROWPOOL_DEVICE Floats<4> decode(FloatType type) const {
    if (type == FloatType::kFloat32) return Piece<Float32, 4>{words}.decode();
    const Words<2> halves{{words.at[0], words.at[1]}};
    return type == FloatType::kFloat16 ? Piece<Float16, 4>{halves}.decode()
                                       : Piece<BFloat16, 4>{halves}.decode();
  }
};

}  // namespace rowpool::gpu

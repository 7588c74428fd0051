#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/arithmetic.h"
#include "core/types.h"
#include "gpu/primitives/values.h"
#include "gpu/primitives/wide_access.h"
#include "gpu/tuning/tables.h"

// A format says how elements lie in 32-bit words: decode gives element `i`, and encode word `i`.
// Rows, outputs and gradients all use these.
namespace rowpool::gpu {

struct Float32 {
  using Scalar = float;
  static constexpr FloatType kType = FloatType::kFloat32;
  ROWPOOL_DEVICE static float decode(const uint32_t* words, int i) {
    return bit_cast<float>(words[i]);
  }
  ROWPOOL_DEVICE static uint32_t encode(const float* values, int i) {
    return bit_cast<uint32_t>(values[i]);
  }
};

struct Float16 {
  using Scalar = float;
  static constexpr FloatType kType = FloatType::kFloat16;
  ROWPOOL_DEVICE static float decode(const uint32_t* words, int i) {
    return unpack_float16(words[i / 2], i % 2);
  }
  ROWPOOL_DEVICE static uint32_t encode(const float* values, int i) {
    return pack_float16(values[i + i], values[i + i + 1]);
  }
};

struct BFloat16 {
  using Scalar = float;
  static constexpr FloatType kType = FloatType::kBFloat16;
  ROWPOOL_DEVICE static float decode(const uint32_t* words, int i) {
    return bit_cast<float>(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xFFFF0000);
  }
  ROWPOOL_DEVICE static uint32_t encode(const float* values, int i) {
    return pack_bfloat16(values[i + i], values[i + i + 1]);
  }
};

struct Float64 {
  using Scalar = double;
  static constexpr FloatType kType = FloatType::kFloat64;
  ROWPOOL_DEVICE static double decode(const uint32_t* words, int i) {
    return bit_cast<double>(words[i + i] | (uint64_t{words[i + i + 1]} << 32));
  }
  ROWPOOL_DEVICE static uint32_t encode(const double* values, int i) {
    return static_cast<uint32_t>(bit_cast<uint64_t>(values[i / 2]) >> (32 * (i % 2)));
  }
};

// The format that holds a Scalar as it is.
template <class Scalar>
using ExactFormat = std::conditional_t<std::is_same_v<Scalar, double>, Float64, Float32>;

// These choose a kernel, by calling visit(Format{}) or visit(Scalar{}) for `type`.

template <class Visitor>
void visit_format_below_64_bits(FloatType type, const Visitor& visit) {
  if (type == FloatType::kFloat32) return visit(Float32{});
  return type == FloatType::kFloat16 ? visit(Float16{}) : visit(BFloat16{});
}

// Without double, the device has refused the call by now, and no kernel is compiled for it.
template <class Chosen, class Visitor>
void visit_for_float64(const Visitor& visit) {
  visit_trait<&VendorTraits::has_double>([&](auto has_double) {
    // Named through the parameter, or the discarded call might still be instantiated.
    using Dependent = std::conditional_t<decltype(has_double)::value, Chosen, void>;
    if constexpr (!std::is_void_v<Dependent>) visit(Dependent{});
  });
}

template <class Visitor>
void visit_format(FloatType type, const Visitor& visit) {
  if (type == FloatType::kFloat64) return visit_for_float64<Float64>(visit);
  visit_format_below_64_bits(type, visit);
}

template <class Visitor>
void visit_scalar(FloatType type, const Visitor& visit) {
  return type == FloatType::kFloat64 ? visit_for_float64<double>(visit) : visit(0.0F);
}

template <class Format>
constexpr int kPieceElements = kPieceBytes / element_bytes(Format::kType);

// kElements adjacent elements of a row, still encoded: a load need not have arrived until its
// piece is decoded, so that several can be in flight.
template <class Format, int kElements>
struct Piece {
  using Scalar = typename Format::Scalar;
  using Decoded = Values<Scalar, kElements>;
  static constexpr int kElementBytes = element_bytes(Format::kType);
  static constexpr int kWords = kElements * kElementBytes / 4;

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

  ROWPOOL_DEVICE static Piece encode(const Decoded& values) {
    Piece piece;
    ROWPOOL_UNROLL
    for (int i = 0; i < kWords; ++i) piece.words.at[i] = Format::encode(values.at, i);
    return piece;
  }

  template <class Memory>
  ROWPOOL_DEVICE static void store(std::byte* at, int count, const Decoded& values) {
    store_words<Memory, kWords, kElementBytes>(at, count * kElementBytes, encode(values).words);
  }

  ROWPOOL_DEVICE Scalar operator[](int i) const { return Format::decode(words.at, i); }

  [[nodiscard]] ROWPOOL_DEVICE Decoded decode() const {
    Decoded values;
    ROWPOOL_UNROLL
    for (int i = 0; i < kElements; ++i) values.at[i] = (*this)[i];
    return values;
  }

  ROWPOOL_DEVICE void add_to(Decoded& sum, Scalar weight) const { sum.add(decode(), weight); }
};

template <class Format>
ROWPOOL_DEVICE typename Format::Scalar load_element(const std::byte* row, int column) {
  using Scalar = typename Format::Scalar;
  if constexpr (element_bytes(Format::kType) == 2) {
    const uint32_t word = load_read_only(reinterpret_cast<const uint16_t*>(row) + column);
    return Format::decode(&word, 0);
  } else {
    return load_read_only(reinterpret_cast<const Scalar*>(row) + column);
  }
}

// Calls visit(Format{}) inside a kernel, for a type that decodes to Scalar.
template <class Scalar, class Visitor>
ROWPOOL_DEVICE void switch_format([[maybe_unused]] FloatType type, const Visitor& visit) {
  if constexpr (std::is_same_v<Scalar, double>) {
    visit(Float64{});
  } else if (type == FloatType::kFloat32) {
    visit(Float32{});
  } else if (type == FloatType::kFloat16) {
    visit(Float16{});
  } else {
    visit(BFloat16{});
  }
}

// Rounds to a type that is known only at run time, and stores the first `count` elements.
template <class Memory, class Scalar, int kElements>
ROWPOOL_DEVICE void store_as(FloatType type, std::byte* at, int count,
                             const Values<Scalar, kElements>& values) {
  switch_format<Scalar>(type, [&](auto format) {
    Piece<decltype(format), kElements>::template store<Memory>(at, count, values);
  });
}

template <class Scalar>
using Quad = Values<Scalar, kQuad>;

// A Piece of four elements, of a type that is known only at run time and decodes to Scalar.
template <class Scalar>
struct AnyQuad {
  using Exact = Piece<ExactFormat<Scalar>, kQuad>;

  Exact widest;

  template <class Memory>
  ROWPOOL_DEVICE static AnyQuad load(FloatType type, const std::byte* at, int count) {
    if (is_exact(type)) return {Exact::template load<Memory>(at, count)};
    const Words<2> halves = Piece<Float16, kQuad>::load<Memory>(at, count).words;
    return {{{{halves.at[0], halves.at[1]}}}};
  }

  [[nodiscard]] ROWPOOL_DEVICE Quad<Scalar> decode([[maybe_unused]] FloatType type) const {
    if constexpr (std::is_same_v<Scalar, float>) {
      const Words<2> halves{{widest.words.at[0], widest.words.at[1]}};
      if (type == FloatType::kFloat16) return Piece<Float16, kQuad>{halves}.decode();
      if (type == FloatType::kBFloat16) return Piece<BFloat16, kQuad>{halves}.decode();
    }
    return widest.decode();
  }

 private:
  ROWPOOL_DEVICE static bool is_exact(FloatType type) {
    return std::is_same_v<Scalar, double> || type == FloatType::kFloat32;
  }
};

}  // namespace rowpool::gpu

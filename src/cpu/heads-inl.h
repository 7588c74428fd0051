// What RoPE does to a run of heads. Highway includes this once for each instruction set.
#if defined(ROWPOOL_CPU_HEADS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWPOOL_CPU_HEADS_INL_H_
#undef ROWPOOL_CPU_HEADS_INL_H_
#else
#define ROWPOOL_CPU_HEADS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/quantization.h"
#include "cpu/copy.h"
#include "cpu/formats-inl.h"
#include "cpu/prefetch.h"
#include "cpu/rotation-inl.h"
#include "ops/rope.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {

template <class T>
struct Spaced {
  T* first = nullptr;
  int64_t stride = 0;

  T* operator[](int64_t index) const { return first + (index * stride); }
};

// Either all the heads of a token, or without a cache, one head of several tokens.
template <class Scalar>
struct HeadRun {
  int32_t count;
  bool adjacent_pairs;
  Spaced<const Scalar> angles;  // Null if they are not rotated.
  Spaced<const std::byte> input;
  Spaced<std::byte> output;  // Null if there is none.
  Spaced<std::byte> cache;   // Null if there is none, or for padding.
  // Where a later run lies, if it is worth asking for. Else 0.
  int64_t input_ahead = 0;
  int64_t output_ahead = 0;

  HWY_INLINE void prefetch_later(int32_t head, int64_t first, int64_t bytes) const {
    if (input_ahead != 0) prefetch(input[head] + input_ahead + first, bytes);
    if (output_ahead != 0) prefetch(output[head] + output_ahead + first, bytes);
  }
};

template <class Format, bool kAdjacentPairs, class Scalar>
void rotate_each(const RopeTensor& tensor, const HeadRun<Scalar>& given, Spaced<std::byte> to) {
  using Rounding = std::conditional_t<std::is_same_v<Format, BFloat16>, RotatedBFloat16, Format>;
  constexpr int64_t kBytes = sizeof(typename Format::Element);
  const HeadRun<Scalar> run = given;  // The writes cannot alias these.
  const int64_t first = tensor.rotary_offset * kBytes;
  const int64_t first_visited = tensor.keeps_the_rest() ? first : 0;
  const int64_t visited = (tensor.keeps_the_rest() ? tensor.rotary_dim : tensor.dim) * kBytes;
  const int32_t pairs = tensor.rotary_dim / 2;
  for (int32_t head = 0; head < run.count; ++head) {
    run.prefetch_later(head, first_visited, visited);
    rotate<Rounding>(run.input[head] + first, to[head] + first, run.angles[head], pairs,
                     kAdjacentPairs);
  }
}

// Rotates the heads, and copies the bits of their other elements.
template <class Format, class Scalar>
void rotate_and_copy(const RopeTensor& tensor, const HeadRun<Scalar>& run, Spaced<std::byte> to) {
  const auto copy = [&](int32_t first, int32_t end) {
    constexpr int64_t kBytes = sizeof(typename Format::Element);
    if (first == end || to.first == run.input.first) return;
    StridedCopy{run.count, (end - first) * kBytes, run.input.stride, to.stride}(
        run.input.first + (first * kBytes), to.first + (first * kBytes));
  };
  if (run.angles.first == nullptr) {
    copy(0, tensor.dim);
    return;
  }
  (run.adjacent_pairs ? rotate_each<Format, true, Scalar>
                      : rotate_each<Format, false, Scalar>)(tensor, run, to);
  copy(0, tensor.rotary_offset);
  copy(tensor.rotary_offset + tensor.rotary_dim, tensor.dim);
}

template <class Format, class Scalar = typename Format::Scalar>
HWY_INLINE Scalar inverse_rms(const std::byte* head, int32_t dim, double epsilon) {
  const Tag<Scalar> tag;
  Vector<Scalar> squares = hn::Zero(tag);
  for_each_vector<Scalar>(dim, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    const auto values = load<Format>(head, column, count);
    squares = hn::MulAdd(values, values, squares);
  });
  const Scalar mean = hn::ReduceSum(tag, squares) / static_cast<Scalar>(dim);
  return 1 / std::sqrt(mean + static_cast<Scalar>(epsilon));
}

template <class Format, class Weights, class Scalar>
HWY_INLINE void scale_head(const std::byte* head, int32_t dim, Scalar factor,
                           const std::byte* weights, Scalar* row) {
  for_each_vector<Scalar>(dim, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    auto values = hn::Mul(load<Format>(head, column, count), hn::Set(Tag<Scalar>(), factor));
    if (weights != nullptr) values = hn::Mul(values, load<Weights>(weights, column, count));
    store<Wide<Scalar>>(values, row, column, count);
  });
}

template <CacheCodes kCodes>
void encode_row(const float* HWY_RESTRICT row, int32_t dim, float factor, std::byte* codes) {
  for (int32_t column = 0; column < dim; ++column) {
    codes[column] = static_cast<std::byte>(encode_for_cache<kCodes>(row[column] * factor));
  }
}

inline void store_codes(const RopeTensor& tensor, int64_t head, const float* row,
                        std::byte* codes) {
  const HeadCache& cache = tensor.cache;
  const float factor = cache.scales == nullptr ? 1 : 1 / cache.scales[head * cache.scale_stride];
  const auto encode = cache.codes == CacheCodes::kE4M3 ? encode_row<CacheCodes::kE4M3>
                                                       : encode_row<CacheCodes::kE5M2>;
  encode(row, tensor.dim, factor, codes);
}

// Works out each head in `row`, and rounds it into `to` and into `codes`. Either may be null.
template <class Format, class Scalar>
void round_from_row(const RopeTensor& tensor, const HeadRun<Scalar>& run, Scalar* row,
                    Spaced<std::byte> to, [[maybe_unused]] Spaced<std::byte> codes) {
  // Several heads' norms are found together, so that their square roots overlap.
  constexpr int32_t kGroup = 8;
  const HeadNorm& norm = tensor.norm;
  const int32_t dim = tensor.dim;
  std::array<Scalar, kGroup> factors;
  factors.fill(1);
  for (int32_t head = 0; head < run.count; ++head) {
    if (norm.is_set && head % kGroup == 0) {
      for (int32_t later = head; later < smaller(head + kGroup, run.count); ++later) {
        factors[later - head] = inverse_rms<Format>(run.input[later], dim, norm.epsilon);
      }
    }
    run.prefetch_later(head, 0, int64_t{dim} * element_bytes(Format::kType));
    const Scalar factor = factors[head % kGroup];
    if (norm.type == Format::kType) {
      scale_head<Format, Format>(run.input[head], dim, factor, norm.weights, row);
    } else {
      scale_head<Format, Wide<Scalar>>(run.input[head], dim, factor, norm.weights, row);
    }
    if (run.angles.first != nullptr) {
      Scalar* rotated = row + tensor.rotary_offset;
      rotate<Wide<Scalar>>(rotated, rotated, run.angles[head], tensor.rotary_dim / 2,
                           run.adjacent_pairs);
    }
    if (to.first != nullptr) convert_row<Wide<Scalar>, Format>(row, to[head], dim, 1);
    if constexpr (std::is_same_v<Scalar, float>) {
      if (codes.first != nullptr) store_codes(tensor, head, row, codes[head]);
    }
  }
}

// `row` has room for a head.
template <class Format, class Scalar>
void process_run(const RopeTensor& tensor, const HeadRun<Scalar>& run, Scalar* row) {
  const Spaced<std::byte> none;
  const bool is_coded = tensor.cache.codes != CacheCodes::kNone;
  const Spaced<std::byte> codes = is_coded ? run.cache : none;
  const Spaced<std::byte> plain_cache = is_coded ? none : run.cache;
  const Spaced<std::byte> to = run.output.first != nullptr ? run.output : plain_cache;
  if (to.first == nullptr && codes.first == nullptr) return;
  if (tensor.norm.is_set) {
    round_from_row<Format>(tensor, run, row, to, codes);
  } else {
    if (codes.first != nullptr) round_from_row<Format>(tensor, run, row, none, codes);
    if (to.first != nullptr) rotate_and_copy<Format>(tensor, run, to);
  }
  if (run.output.first != nullptr && plain_cache.first != nullptr) {
    StridedCopy{run.count, int64_t{tensor.dim} * element_bytes(Format::kType), to.stride,
                plain_cache.stride}(to.first, plain_cache.first);
  }
}

}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#include "cpu/terms.h"

#include <algorithm>
#include <array>

#include "cpu/copy.h"
#include "cpu/prefetch.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/terms.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/formats-inl.h"
#include "cpu/sum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

// The bytes from one layer of the gradient to the next.
template <class Format>
int64_t layer_bytes(const UpdatePiece& piece) {
  return piece.batch.num_ids * piece.gradient.stride * int64_t{sizeof(typename Format::Element)};
}

struct GradientRows {
  const Term* terms;
  int64_t end;
  int64_t offset;  // Of the layer and the strip.

  [[nodiscard]] const std::byte* peek(int64_t index) const {
    return index < end ? row(index) : nullptr;
  }
  [[nodiscard]] const std::byte* row(int64_t index) const { return terms[index].gradient + offset; }
  [[nodiscard]] float weight(int64_t index) const { return terms[index].weight; }
};

template <class Format>
GradientRows rows_of(const Backward& backward, Band band, Strip strip) {
  const int64_t layer = band.first_layer;
  const int64_t to_layer = layer == 0 ? 0 : layer * layer_bytes<Format>(backward.problem.pieces[0]);
  return {backward.terms, backward.num_terms,
          to_layer + (strip.first * int64_t{sizeof(typename Format::Element)})};
}

template <class Format>
void sum_in_registers(const Backward& backward, Band band, Range run, Strip strip, void* sum) {
  GradientRows rows = rows_of<Format>(backward, band, strip);
  sum_rows(FloatReader<Format>{}, rows, run, strip.width,
           SumTarget<float>{sum, FloatType::kFloat32, 1});
}

template <class Format>
struct ClampingReader : FloatReader<Format> {
  float limit;

  template <class Count>
  HWY_INLINE Floats read(const std::byte* row, int32_t first, int32_t column, Count count) const {
    return clamp_magnitude(FloatReader<Format>::read(row, first, column, count),
                           hn::Set(kFloats, limit));
  }
};

template <class Format>
void sum_clamped(const Backward& backward, Band band, Range run, Strip strip, void* sum) {
  GradientRows rows = rows_of<Format>(backward, band, strip);
  sum_rows(ClampingReader<Format>{{}, backward.problem.max_gradient}, rows, run, strip.width,
           SumTarget<float>{sum, FloatType::kFloat32, 1});
}

// Which of `count` columns the id at `position` won.
template <class Scalar, class Count>
HWY_INLINE hn::Mask<Tag<Scalar>> won(const int32_t* winners, Count count, int32_t position) {
  const hn::RebindToSigned<Tag<Scalar>> tag;
  const auto narrow = load_lanes(hn::Rebind<int32_t, Tag<Scalar>>(), winners, count);
  if constexpr (sizeof(Scalar) == sizeof(int32_t)) {
    return hn::RebindMask(Tag<Scalar>(), narrow == hn::Set(tag, position));
  } else {
    return hn::RebindMask(Tag<Scalar>(), hn::PromoteTo(tag, narrow) == hn::Set(tag, position));
  }
}

// For what a Term cannot describe: float64's weights, max pooling, and a band of several layers.
// These have no max_gradient, and one piece, whose plan lists the terms.
template <class Format>
void sum_in_memory(const Backward& backward, Band band, Range run, Strip strip, void* target) {
  using Scalar = typename Format::Scalar;
  constexpr int64_t kElementBytes = sizeof(typename Format::Element);
  const Tag<Scalar> tag;
  const UpdatePiece& piece = backward.problem.pieces[0];
  const Lookup* lookups = plan_of(piece).lookups;
  const GradientRows rows = rows_of<Format>(backward, band, strip);
  const int64_t dim = backward.layout.widest_dim;
  const int64_t row_bytes = strip.width * kElementBytes;
  const int32_t width = band.layers * strip.width;
  std::array<typename Format::Element, Band::kMostColumns> packed;
  auto* sum = static_cast<Scalar*>(target);
  std::fill_n(sum, round_up(width, kLanes<Scalar>), 0);
  for (int64_t index = run.begin; index < run.end; ++index) {
    if (const std::byte* later = rows.peek(index + kPrefetchDistance)) prefetch(later, row_bytes);
    const void* row = rows.row(index);
    if (band.layers > 1) {
      const StridedCopy pack{band.layers, row_bytes, layer_bytes<Format>(piece), row_bytes};
      pack(rows.row(index), reinterpret_cast<std::byte*>(packed.data()));
      row = packed.data();
    }
    const Lookup lookup = lookups[index];
    const auto weight =
        hn::Set(tag, weight_of<Scalar>(backward.layout.pooling, piece.batch, lookup));
    const int32_t* winners = piece.batch.winners;
    if (winners != nullptr) winners += (lookup.bag * dim) + strip.first;
    for_each_vector<Scalar>(width, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
      auto values = load<Format>(row, column, count);
      if (winners != nullptr) {
        values = hn::IfThenElseZero(won<Scalar>(winners + column, count, lookup.position), values);
      }
      hn::StoreU(hn::MulAdd(values, weight, hn::LoadU(tag, sum + column)), tag, sum + column);
    });
  }
}

SumTerms pick_summer(const Backward& backward, Band band) {
  const FloatType type = backward.problem.pieces[0].gradient.type;
  if (type == FloatType::kFloat64 || backward.layout.pooling == Pooling::kMax || band.layers > 1) {
    return visit_any_format(type, [](auto format) { return &sum_in_memory<decltype(format)>; });
  }
  return visit_format<float>(type, [&](auto format) {
    using Format = decltype(format);
    return backward.problem.max_gradient == 0 ? &sum_in_registers<Format> : &sum_clamped<Format>;
  });
}

}  // namespace
}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowpool::cpu {

HWY_EXPORT(pick_summer);

SumTerms term_summer(const Backward& backward, Band band) {
  return HWY_DYNAMIC_DISPATCH(pick_summer)(backward, band);
}

}  // namespace rowpool::cpu
#endif

#include "cpu/row_sums.h"

#include <algorithm>
#include <array>

#include "cpu/copy.h"
#include "cpu/prefetch.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/row_sums.cc"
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

// One layer and strip of the terms' gradients.
struct GradientRows {
  TermWindow& window;
  int64_t offset;

  template <class Format>
  static GradientRows of(const Backward& backward, TermWindow& window, const RunsToSum& runs) {
    const int64_t layer = runs.band.first_layer;
    const int64_t to_layer =
        layer == 0 ? 0 : layer * layer_bytes<Format>(backward.problem.pieces[0]);
    return {window, to_layer + (runs.strip.first * int64_t{sizeof(typename Format::Element)})};
  }

  [[nodiscard]] HWY_INLINE StagedTerms holding(int64_t index) const {
    return window.holding(index, offset);
  }
};

template <class Reader>
HWY_INLINE void sum_each_run(const Reader& reader, GradientRows rows, const RunsToSum runs) {
  visit_tile<float>(runs.strip.width, [&](auto tile) ROWPOOL_CPU_INLINE_LAMBDA {
    for (int run = 0; run < runs.count; ++run) {
      sum_rows<typename decltype(tile)::Type>(
          reader, rows, {runs.starts[run], runs.starts[run + 1]}, runs.strip.width,
          SumTarget{runs.sums + (run * runs.stride), FloatType::kFloat32, 1});
    }
  });
}

template <class Format>
void sum_in_registers(const Backward& backward, TermWindow& window, const RunsToSum& runs) {
  sum_each_run(FloatReader<Format>{}, GradientRows::of<Format>(backward, window, runs), runs);
}

template <class Format>
struct ClampingReader : FloatReader<Format> {
  float limit;

  template <class Count>
  HWY_INLINE Floats read(const std::byte* columns, int32_t column, Count count) const {
    return clamp_magnitude(FloatReader<Format>::read(columns, column, count),
                           hn::Set(kFloats, limit));
  }
};

template <class Format>
void sum_clamped(const Backward& backward, TermWindow& window, const RunsToSum& runs) {
  sum_each_run(ClampingReader<Format>{{}, backward.problem.max_gradient},
               GradientRows::of<Format>(backward, window, runs), runs);
}

// Which of `count` columns the id at `position` won.
template <class Scalar, class Count>
HWY_INLINE hn::Mask<Tag<Scalar>> won(const int32_t* winners, Count count, int32_t position) {
  const hn::RebindToSigned<Tag<Scalar>> tag;
  const auto narrow = load_lanes(hn::Rebind<int32_t, Tag<Scalar>>(), winners, count);
  if constexpr (sizeof(Scalar) == sizeof(int32_t)) {
    return hn::RebindMask(Tag<Scalar>(), hn::Eq(narrow, hn::Set(tag, position)));
  } else {
    return hn::RebindMask(Tag<Scalar>(),
                          hn::Eq(hn::PromoteTo(tag, narrow), hn::Set(tag, position)));
  }
}

// For what a Term cannot describe: float64's weights, max pooling, and a band of several layers.
// These have no max_gradient, and one piece, whose plan lists the terms.
template <class Format>
void sum_in_memory(const Backward& backward, TermWindow& window, const RunsToSum& runs) {
  using Scalar = typename Format::Scalar;
  const Tag<Scalar> tag;
  const UpdatePiece& piece = backward.problem.pieces[0];
  const Lookup* lookups = plan_of(piece).lookups;
  const GradientRows rows = GradientRows::of<Format>(backward, window, runs);
  const int64_t dim = backward.layout.widest_dim;
  const int64_t row_bytes = runs.strip.width * int64_t{sizeof(typename Format::Element)};
  const int32_t width = runs.band.layers * runs.strip.width;
  const StridedCopy pack{runs.band.layers, row_bytes, layer_bytes<Format>(piece), row_bytes};
  std::array<typename Format::Element, Band::kMostColumns> packed;
  const auto add = [&](int64_t index, Scalar* sum) ROWPOOL_CPU_INLINE_LAMBDA {
    const StagedTerms staged = rows.holding(index);
    prefetch(staged.later(index), row_bytes);
    const void* row = staged.row(index);
    if (runs.band.layers > 1) {
      pack(staged.row(index), reinterpret_cast<std::byte*>(packed.data()));
      row = packed.data();
    }
    const Lookup lookup = lookups[index];
    const auto weight =
        hn::Set(tag, weight_of<Scalar>(backward.layout.pooling, piece.batch, lookup));
    const int32_t* winners = piece.batch.winners;
    if (winners != nullptr) winners += (lookup.bag * dim) + runs.strip.first;
    for_each_vector<Scalar>(width, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
      auto values = load<Format>(row, column, count);
      if (winners != nullptr) {
        values = hn::IfThenElseZero(won<Scalar>(winners + column, count, lookup.position), values);
      }
      hn::StoreU(hn::MulAdd(values, weight, hn::LoadU(tag, sum + column)), tag, sum + column);
    });
  };
  for (int run = 0; run < runs.count; ++run) {
    auto* sum = reinterpret_cast<Scalar*>(runs.sums + (run * runs.stride));
    std::fill_n(sum, round_up(width, kLanes<Scalar>), 0);
    for (int64_t index = runs.starts[run]; index < runs.starts[run + 1]; ++index) add(index, sum);
  }
}

SumRuns pick_summer(const Backward& backward, Band band) {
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

RowSums::RowSums(const Backward& backward, const TermShare& share, Band band)
    : backward_(backward),
      share_(share),
      band_(band),
      sum_runs_(HWY_DYNAMIC_DISPATCH(pick_summer)(backward, band)),
      table_(backward.layout),
      window_(backward.terms, share.range().end) {
  starts_[0] = static_cast<int32_t>(share.range().begin);
}

void RowSums::list_more_runs() {
  std::copy(&starts_[first_], &starts_[listed_] + 1, starts_.begin());
  std::copy(&keys_[first_], &keys_[listed_], keys_.begin());
  int listed = listed_ - first_;
  const auto end = static_cast<int32_t>(share_.range().end);
  backward_.terms.visit_keys([&](const auto* items) {
    int32_t index = starts_[listed];
    uint32_t key = items[index].key;
    // Without a branch on the keys: a run's entries are written until it ends.
    while (++index < end && listed < kMostListed - 1) {
      keys_[listed] = key;
      starts_[listed + 1] = index;
      const uint32_t next = items[index].key;
      listed += next == key ? 0 : 1;
      key = next;
    }
    if (index < end) return;
    keys_[listed] = key;
    starts_[++listed] = end;
  });
  first_ = 0;
  listed_ = listed;
}

bool RowSums::next() {
  for (first_ = end_;; ++first_) {
    const bool has_listed_all = starts_[listed_] == share_.range().end;
    if (!has_listed_all && listed_ - first_ < kMostInBlock + kFarthestPrefetch) list_more_runs();
    if (first_ == listed_) return false;
    table_.seek(key(0));
    sums_ = share_.sum_for<std::byte>(run(0));
    if (share_.is_whole_row(run(0))) break;
    sum_strip({0, table_->dim});
  }
  end_ = first_ + 1;
  if (needs_strips()) return true;
  stride_ = round_up(int64_t{band_.layers} * table_->dim * scalar_bytes(table_->type), kLineBytes);
  if (stride_ <= kBlockBytes) {
    sums_ = block_.data();
    const auto most = static_cast<int>(smaller<int64_t>(kBlockBytes / stride_, kMostInBlock));
    end_ = smaller(first_ + most, listed_);
    while (!table_.holds(key(count() - 1)) || !share_.is_whole_row(run(count() - 1))) --end_;
  }
  sum_runs_(backward_, window_,
            {&starts_[first_], count(), band_, {0, table_->dim}, sums_, stride_});
  return true;
}

void RowSums::sum_strip(Strip strip) {
  sum_runs_(backward_, window_, {&starts_[first_], 1, band_, strip, sums_, 0});
}

}  // namespace rowpool::cpu
#endif

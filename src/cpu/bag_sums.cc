#include "cpu/bag_sums.h"

#include "cpu/prefetch.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/bag_sums.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/formats-inl.h"
#include "cpu/readers-inl.h"
#include "cpu/sum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

template <class Scalar>
struct WindowRows {
  const std::byte* const* rows;
  const std::byte* const* later_rows;
  const Scalar* weights;
  Prefetching prefetching;
  Range range{0, INT64_MAX};  // All of them are at hand.

  [[nodiscard]] HWY_INLINE const WindowRows& holding(int64_t /*index*/) const { return *this; }
  [[nodiscard]] HWY_INLINE const std::byte* row(int64_t index) const { return rows[index]; }
  [[nodiscard]] HWY_INLINE const std::byte* later(int64_t index) const { return later_rows[index]; }
  [[nodiscard]] HWY_INLINE Scalar weight(int64_t index) const { return weights[index]; }
};

template <class Reader, class Tile>
void sum_staged(const Table& table, const StagedBags& given, Range columns,
                const SumPlaces places) {
  using Scalar = typename Reader::Scalar;
  constexpr int64_t kBagsAhead = 4;
  const StagedBags bags = given;  // The writes cannot alias it.
  Reader reader(table);
  reader.skip(static_cast<int32_t>(columns.begin));
  const RowWindow& window = bags.window;
  const WindowRows<Scalar> rows{window.rows(), window.rows() + window.distance(),
                                static_cast<const Scalar*>(bags.weights), window.prefetching()};
  const auto width = static_cast<int32_t>(columns.end - columns.begin);
  const int64_t result_bytes = int64_t{width} * element_bytes(places.type);
  const int64_t first_id = bags.starts[0];
  std::byte* place = places.first;
  Range ids{0, 0};
  for (int32_t bag = 0; bag < bags.count; ++bag, place += places.stride) {
    ids = {ids.end, bags.starts[bag + 1] - first_id};
    if (rows.prefetching != Prefetching::kNone) {
      prefetch_lines<3 * kLineBytes>(bags.later_ids, ids.begin * bags.id_bytes);
    }
    // A feature's results may lie too far apart for the processor to foresee them.
    if (places.stride > result_bytes) {
      for (int64_t at = 0; at < result_bytes; at += kLineBytes) {
        prefetch_at(place, (kBagsAhead * places.stride) + at);
      }
    }
    sum_rows<Tile>(reader, rows, ids, width,
                   {place, places.type, bags.divisors == nullptr ? 1 : bags.divisors[bag]});
  }
}

// For the first of some columns: all the whole tiles, or else as many as one tile holds.
BagSummer::Pass pick_pass(const Table& table, Range columns) {
  return visit_reader(table, [&](auto reader) {
    using Reader = decltype(reader);
    using Scalar = typename Reader::Scalar;
    constexpr int32_t kWidest = WidestTile<Scalar>::kColumns;
    auto width = static_cast<int32_t>(columns.end - columns.begin);
    if (width >= kLanes<Scalar>) width -= width % Reader::kColumnsTogether;
    // Another pass costs more than the overlap of a tile that is over half full.
    if (width > kWidest && width % kWidest <= kWidest / 2) width -= width % kWidest;
#if HWY_TARGET == HWY_AVX3 && (HWY_TARGETS & HWY_AVX2)
    // A masked load is slower than a whole one of half the size, which gives the same bits.
    if (width < kLanes<Scalar> && width >= kLanes<Scalar> / 2)
      return N_AVX2::pick_pass(table, columns);
#endif
    const auto pick = [](auto tile) -> BagSummer::Kernel {
      return &sum_staged<Reader, typename decltype(tile)::Type>;
    };
    return BagSummer::Pass{visit_tile<Scalar>(width, pick), {columns.begin, columns.begin + width}};
  });
}

}  // namespace
}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowpool::cpu {

HWY_EXPORT(pick_pass);

BagSummer::BagSummer(const Table& table, int32_t first_column, int32_t width) : table_(table) {
  for (Range left{first_column, first_column + width}; left.begin < left.end; ++count_) {
    passes_[count_] = HWY_DYNAMIC_DISPATCH(pick_pass)(table, left);
    left.begin = passes_[count_].columns.end;
  }
}

void BagSummer::operator()(const StagedBags& bags, const SumPlaces& places) const {
  for (int index = 0; index < count_; ++index) {
    const Pass& pass = passes_[index];
    const int64_t skipped =
        (pass.columns.begin - passes_[0].columns.begin) * element_bytes(places.type);
    pass.kernel(table_, bags, pass.columns, {places.first + skipped, places.stride, places.type});
  }
}

}  // namespace rowpool::cpu
#endif

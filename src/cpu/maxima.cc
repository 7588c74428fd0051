#include <algorithm>
#include <array>

#include "cpu/prefetch.h"
#include "cpu/span_lookup.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/maxima.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

// The greatest values so far in a block of columns, and their positions.
template <class Scalar>
struct Maxima {
  static constexpr int32_t kColumns = 256;
  using Position = hwy::MakeSigned<Scalar>;

  std::array<Scalar, kColumns> values;
  std::array<Position, kColumns> positions;

  void clear(int32_t width) {
    std::fill_n(values.begin(), round_up(width, kLanes<Scalar>), 0);
    std::fill_n(positions.begin(), round_up(width, kLanes<Scalar>), -1);
  }

  template <class Format>
  HWY_INLINE void add(const std::byte* row, int32_t width, int64_t position) {
    const Tag<Scalar> tag;
    const Tag<Position> position_tag;
    const auto here = hn::Set(position_tag, static_cast<Position>(position));
    for_each_vector<Scalar>(width, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
      const auto value = load<Format>(row, column, count);
      const auto best = hn::LoadU(tag, &values[column]);
      const auto winner = hn::LoadU(position_tag, &positions[column]);
      const auto is_first = hn::RebindMask(tag, hn::Lt(winner, hn::Zero(position_tag)));
      const auto stays = hn::AndNot(is_first, hn::Or(hn::Le(value, best), hn::IsNaN(best)));
      hn::StoreU(hn::IfThenElse(stays, best, value), tag, &values[column]);
      hn::StoreU(hn::IfThenElse(hn::RebindMask(position_tag, stays), winner, here), position_tag,
                 &positions[column]);
    });
  }
};

using FindMaxima = void (*)(const SpanLookup& lookup, int32_t bag, Range ids);

template <class Format>
HWY_FLATTEN void find_maxima_of(const SpanLookup& lookup, int32_t bag, Range ids) {
  using Scalar = typename Format::Scalar;
  constexpr ptrdiff_t kElementBytes = sizeof(typename Format::Element);
  const ForwardProblem& problem = lookup.problem;
  const int32_t dim = lookup.table.dim;
  Maxima<Scalar> maxima;
  for (int32_t first = 0; first < dim; first += Maxima<Scalar>::kColumns) {
    const int32_t width = smaller(dim - first, Maxima<Scalar>::kColumns);
    maxima.clear(width);
    lookup.window.for_each_row(
        ids, [&](int64_t position, const std::byte* row, const std::byte* later) HWY_ATTR {
          prefetch(address_at(later, first * kElementBytes), width * kElementBytes);
          if (row != nullptr) {
            maxima.template add<Format>(row + (first * kElementBytes), width, position);
          }
        });
    visit_format<Scalar>(problem.output.type, [&](auto format) ROWPOOL_CPU_INLINE_LAMBDA {
      convert_row<Wide<Scalar>, decltype(format)>(maxima.values.data(),
                                                  problem.output.at(bag, first), width, 1);
    });
    if (problem.batch.winners == nullptr) continue;
    std::copy_n(maxima.positions.begin(), width,
                problem.batch.winners + (int64_t{bag} * dim) + first);
  }
}

FindMaxima pick_finder(FloatType type) {
  return visit_any_format(type, [](auto format) { return &find_maxima_of<decltype(format)>; });
}

}  // namespace
}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowpool::cpu {

HWY_EXPORT(pick_finder);

bool find_maxima(const SpanLookup& lookup) {
  const auto find = HWY_DYNAMIC_DISPATCH(pick_finder)(lookup.table.type);
  return lookup.for_some_bags([&](int32_t first, int32_t count, const int32_t* starts) {
    for (int32_t bag = 0; bag < count; ++bag) {
      find(lookup, first + bag, {starts[bag], starts[bag + 1]});
    }
  });
}

}  // namespace rowpool::cpu
#endif

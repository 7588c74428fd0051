#include "cpu/forward.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "core/log.h"
#include "cpu/bags.h"
#include "cpu/copy.h"
#include "cpu/prefetch.h"
#include "cpu/repairs.h"
#include "cpu/results.h"
#include "cpu/rows.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/forward.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/formats-inl.h"
#include "cpu/readers-inl.h"
#include "cpu/sum-inl.h"
#include "cpu/window-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

// What a task needs to look up one span.
struct SpanLookup {
  const TableLayout& layout;
  const ForwardProblem& problem;
  const Table& table;
  BagSpan span;
  Results results;

  // Calls visit(bag, the span's positions in it). Returns false at a bad offset.
  template <class Visitor>
  [[nodiscard]] HWY_INLINE bool for_each_bag(const Visitor& visit) const {
    BagBounds bounds;
    for (int32_t first = span.first_bag; first < span.end_bag; first += BagBounds::kMostBags) {
      const int32_t count = smaller(span.end_bag - first, BagBounds::kMostBags);
      if (!bounds.read(problem.batch, span.ids, first, count)) return false;
      for (int32_t bag = 0; bag < count; ++bag) visit(first + bag, bounds[bag]);
    }
    return true;
  }
};

// Calls visit(position, row or null), and before that request(a later row).
template <class Request, class Visitor>
HWY_INLINE void for_each_row(RowCursor<float>& rows, Range range, const Request& request,
                             const Visitor& visit) {
  for (int64_t position = range.begin; position < range.end;) {
    const StagedRows<float> part = rows.holding(position);
    for (const int64_t end = smaller(range.end, part.range.end); position < end; ++position) {
      request(part.later(position));
      visit(position, part.row(position));
    }
  }
}

// Writes each row with write(from, to).
template <class Write>
HWY_INLINE void write_rows(const SpanLookup& lookup, RowWindow& window, const Write& write) {
  const Results results = lookup.results;
  const int64_t element = element_bytes(results.type());
  const int64_t bytes = lookup.table.dim * element;
  const int64_t padding = (lookup.layout.output_columns * element) - bytes;
  const int64_t row_bytes = lookup.table.row_bytes();
  RowCursor<float> rows(window);
  for_each_row(
      rows, lookup.span.clip({lookup.problem.batch.offset(lookup.span.first_bag), INT32_MAX}),
      [&](const std::byte* later) ROWPOOL_CPU_INLINE_LAMBDA { prefetch(later, row_bytes); },
      [&](int64_t position, const std::byte* from) ROWPOOL_CPU_INLINE_LAMBDA {
        std::byte* to = results.place(position);
        if (HWY_LIKELY(from != nullptr)) {
          write(from, to);
        } else {
          std::memset(to, 0, bytes);
        }
        if (HWY_UNLIKELY(padding != 0)) std::memset(to + bytes, 0, padding);
        results.finish(position);
      });
}

template <class To, class Reader>
HWY_NOINLINE void decode_rows(const Reader reader, const SpanLookup& lookup, RowWindow& window) {
  const int32_t dim = lookup.table.dim;
  const typename Reader::Scalar scale = lookup.problem.scale;
  write_rows(lookup, window, [&](const std::byte* from, std::byte* to) ROWPOOL_CPU_INLINE_LAMBDA {
    decode_row<To>(reader, from, to, dim, scale);
  });
}

bool copy_rows(const SpanLookup& lookup, RowWindow& window) {
  if (!lookup.for_each_bag([](int32_t /*bag*/, Range /*ids*/) {})) return false;
  const Table& table = lookup.table;
  if (!table.coding.is_set() && table.type == lookup.results.type()) {
    visit_copy<2>(table.row_bytes(), [&](auto copy) HWY_ATTR { write_rows(lookup, window, copy); });
    return true;
  }
  visit_reader(table, [&](auto reader) {
    visit_format<typename decltype(reader)::Scalar>(lookup.results.type(), [&](auto format) {
      decode_rows<decltype(format)>(reader, lookup, window);
    });
  });
  return true;
}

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

template <class Format>
bool find_maxima(const SpanLookup& lookup, RowWindow& window) {
  using Scalar = typename Format::Scalar;
  constexpr ptrdiff_t kElementBytes = sizeof(typename Format::Element);
  const ForwardProblem& problem = lookup.problem;
  const int32_t dim = lookup.table.dim;
  const ConvertRow encode = row_converter(kScalarType<Scalar>, problem.output.type);
  Maxima<Scalar> maxima;
  RowCursor<float> rows(window);
  return lookup.for_each_bag([&](int32_t bag, Range ids) ROWPOOL_CPU_INLINE_LAMBDA {
    for (int32_t first = 0; first < dim; first += Maxima<Scalar>::kColumns) {
      const int32_t width = smaller(dim - first, Maxima<Scalar>::kColumns);
      maxima.clear(width);
      for_each_row(
          rows, ids,
          [&](const std::byte* later) ROWPOOL_CPU_INLINE_LAMBDA {
            if (later != nullptr) prefetch(later + (first * kElementBytes), width * kElementBytes);
          },
          [&](int64_t position, const std::byte* row) ROWPOOL_CPU_INLINE_LAMBDA {
            if (row == nullptr) return;
            maxima.template add<Format>(row + (first * kElementBytes), width, position);
          });
      encode(maxima.values.data(), problem.output.at(bag, first), width, 1);
      if (problem.batch.winners == nullptr) continue;
      std::copy_n(maxima.positions.begin(), width,
                  problem.batch.winners + (int64_t{bag} * dim) + first);
    }
  });
}

template <class Tile, class Reader>
HWY_NOINLINE bool sum_bags(const Reader reader, const SpanLookup lookup, RowWindow& window) {
  using Scalar = typename Reader::Scalar;
  constexpr int32_t kBagsAhead = 4;
  const Results results = lookup.results;
  const int32_t first_bag = lookup.span.first_bag;
  const bool divides =
      lookup.layout.pooling == Pooling::kMean && lookup.span.part == BagPart::kNone;
  const int32_t dim = lookup.table.dim;
  const int64_t result_bytes = int64_t{dim} * element_bytes(results.type());
  RowCursor<Scalar> rows(window);
  return lookup.for_each_bag([&](int32_t bag, Range ids) ROWPOOL_CPU_INLINE_LAMBDA {
    const int32_t rank = bag - first_bag;
    window.prefetch_after(ids.begin);
    results.prefetch_row(rank + kBagsAhead, result_bytes);
    uint32_t divisor = 1;
    if (divides) divisor = lookup.problem.batch.divisor(bag, ids.end - ids.begin);
    sum_rows<Tile>(reader, rows, ids, dim, {results.place(rank), results.type(), divisor});
    results.finish(rank);
  });
}

bool pool_or_copy(const SpanLookup& lookup, RowWindow& window) {
  const Table& table = lookup.table;
  if (lookup.layout.pooling == Pooling::kNone) return copy_rows(lookup, window);
  if (lookup.layout.pooling == Pooling::kMax) {
    return visit_any_format(
        table.type, [&](auto format) { return find_maxima<decltype(format)>(lookup, window); });
  }
  return visit_reader(table, [&](auto reader) {
    return visit_tile<decltype(reader)>(table.dim, [&](auto tile) {
      return sum_bags<typename decltype(tile)::Type>(reader, lookup, window);
    });
  });
}

// Returns false after a fault. Only a bad offset leaves the span unfinished.
bool look_up_span(const TableLayout& layout, const ForwardProblem& problem, const BagSpan& span,
                  const Results& results) {
  const Table& table = table_of(layout, span.place);
  RowWindow window(table, problem.batch, problem.host.storage_of(table, problem.storage), span.ids);
  return pool_or_copy({layout, problem, table, span, results}, window) && !window.saw_bad_id();
}

}  // namespace
}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowpool::cpu {
namespace {

HWY_EXPORT(look_up_span);

// Returns false at a fault.
bool try_look_up(const TableLayout& layout, const Threads& threads, ForwardProblem problem,
                 const Attempt& attempt) {
  const bool pooled = layout.pooling != Pooling::kNone;
  problem.batch = attempt.batch;
  if (!pooled && attempt.skipped > 0) {
    zero_rows(layout, threads, problem, {0, attempt.skipped});
    problem.output.data = output_row(problem, attempt.skipped);
  }
  const Cuts of_bags = layout.pooling == Pooling::kMax ? Cuts::kBetweenBags : Cuts::kInLongBags;
  const BagSplit split(layout, problem.batch, pooled ? of_bags : Cuts::kAnywhere);
  const PartialSums partial_sums(layout, split);
  log_line("cpu forward: ", split.ids_in_use(), " ids, ", split.tasks(), " tasks");
  const bool sound = split.run(threads, [&](const BagSpan& span) {
    const Results results =
        span.part == BagPart::kNone
            ? Results(layout, problem, span)
            : Results(partial_sums.of(span.task, span.part), layout.tables[0].type);
    return HWY_DYNAMIC_DISPATCH(look_up_span)(layout, problem, span, results) ||
           attempt.is_repaired;
  });
  if (sound) partial_sums.finish(layout, problem, split);
  if (sound && !pooled) {
    zero_rows(layout, threads, problem, {split.ids_in_use(), problem.batch.num_ids});
  }
  return sound;
}

}  // namespace

size_t look_up_workspace_bytes(const TableLayout& layout, const Batch& batch, bool int8_output) {
  if (!int8_output) return 0;
  return BagSplit::most_tasks(layout, batch) * Results::int8_workspace_per_task(layout);
}

void look_up(const TableLayout& layout, const Threads& threads, const ForwardProblem& problem) {
  run_checked(layout, problem.batch, problem.op, problem.faults, [&](const Attempt& attempt) {
    return try_look_up(layout, threads, problem, attempt);
  });
}

void look_up_every_row(const TableLayout& layout, const Threads& threads, const std::byte* storage,
                       const Matrix<std::byte>& output) {
  threads.share(layout.total_rows, least_rows_per_task(layout.widest_dim), [&](Range share) {
    std::array<int64_t, 256> ids;
    for (int64_t first = share.begin; first < share.end; first += ids.size()) {
      const auto count = static_cast<int32_t>(smaller<int64_t>(share.end - first, ids.size()));
      std::iota(ids.begin(), ids.begin() + count, first);
      const ForwardProblem problem{Batch::of_one_bag({ids.data(), /*is_64_bit=*/true}, count),
                                   storage,
                                   {output.at(first, 0), output.stride, output.type},
                                   nullptr,
                                   nullptr,
                                   ROWPOOL_OPERATOR_QUANTIZE};
      const BagSpan span{0, {}, 0, 1, {0, count}};
      HWY_DYNAMIC_DISPATCH(look_up_span)(layout, problem, span, Results(layout, problem, span));
    }
  });
}

}  // namespace rowpool::cpu
#endif

#include "cpu/forward.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "core/log.h"
#include "cpu/bags.h"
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

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

// The rows that a span's ids name, by position. Unless kResolves, there is neither a remapping nor
// a repair: their mere code costs narrow float rows a tenth of their speed.
template <class Scalar, bool kResolves>
class TableRows {
 public:
  TableRows(const Table& table, const ForwardProblem& problem, const BagSpan& span)
      : first_row_(problem.host.storage_of(table, problem.storage) + table.storage_offset),
        stride_(table.stride),
        rows_(table.rows),
        direct_ids_(table.remapping.size == 0 ? table.rows : 0),
        plain_ids_(plain_ids(problem.batch.rule, direct_ids_)),
        batch_(problem.batch),
        remapping_(table.remapping),
        ids_(problem.batch.ids),
        weights_(static_cast<const Scalar*>(problem.batch.weights)),
        end_(span.ids.end) {}

  // Only a hint, so it saves the time of the rule.
  [[nodiscard]] HWY_INLINE const std::byte* peek(int64_t position) const {
    if (position >= end_) return nullptr;
    auto id = static_cast<uint64_t>(ids_[position]);
    if constexpr (!kResolves) return id < rows_ ? address_of(id) : nullptr;
    if (HWY_LIKELY(id < direct_ids_)) return address_of(id);
    if (id >= remapping_.size) return nullptr;
    id = static_cast<uint32_t>(batch_.remapping[remapping_.offset + id]);
    return id < rows_ ? address_of(id) : nullptr;
  }

  HWY_INLINE const std::byte* row(int64_t position) {
    const int64_t id = ids_[position];
    if (HWY_LIKELY(static_cast<uint64_t>(id) < plain_ids_)) return address_of(id);
    if constexpr (!kResolves) {
      const uint32_t row = batch_.rule.row_of(id, static_cast<uint32_t>(rows_));
      if (is_row(row)) return address_of(row);
      if (row == kBadRow) saw_bad_id_ = true;
      return nullptr;
    }
    const ResolvedId found = batch_.resolve(id, static_cast<uint32_t>(rows_), remapping_);
    if (found.faults > 0) saw_bad_id_ = true;
    return is_row(found.row) ? address_of(found.row) : nullptr;
  }

  [[nodiscard]] HWY_INLINE Scalar weight(int64_t position) const {
    return weights_ == nullptr ? 1 : weights_[position];
  }

  [[nodiscard]] bool saw_bad_id() const { return saw_bad_id_; }

 private:
  [[nodiscard]] HWY_INLINE const std::byte* address_of(uint64_t row) const {
    // NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): a table with a row has storage.
    return first_row_ + (row * stride_);
  }

  const std::byte* first_row_;
  uint64_t stride_;
  uint64_t rows_;
  uint64_t direct_ids_;  // The rows, or 0 if they are remapped.
  uint64_t plain_ids_;
  const Batch& batch_;
  const Remapping& remapping_;
  IndexArray ids_;
  const Scalar* weights_;
  int64_t end_;
  bool saw_bad_id_ = false;
};

template <class Reader, class Rows>
HWY_INLINE void copy_rows(const Reader& reader, Rows& rows, Range range, const Table& table,
                          int32_t output_columns, const ForwardProblem& problem,
                          const Results& results) {
  const int32_t dim = table.dim;
  using Scalar = typename Reader::Scalar;
  const FloatType type = problem.output.type;
  const size_t bytes = static_cast<size_t>(dim) * element_bytes(type);
  const size_t padding = static_cast<size_t>(output_columns - dim) * element_bytes(type);
  const bool is_stored_so = !table.coding.is_set() && table.type == type;
  for (int64_t position = range.begin; position < range.end; ++position) {
    if (const std::byte* later = rows.peek(position + kPrefetchDistance)) {
      reader.request(later, 0, dim);
    }
    const std::byte* from = rows.row(position);
    std::byte* to = results.place(position);
    if (from == nullptr) {
      std::memset(to, 0, bytes);
    } else if (is_stored_so) {
      std::memcpy(to, from, bytes);
    } else {
      visit_format<Scalar>(type, [&](auto format) ROWPOOL_CPU_INLINE_LAMBDA {
        decode_row<decltype(format)>(reader, from, to, dim, Scalar{problem.scale});
      });
    }
    if (padding != 0) std::memset(to + bytes, 0, padding);
    results.finish(position);
  }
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
      const auto stays = hn::AndNot(hn::RebindMask(tag, winner < hn::Zero(position_tag)),
                                    hn::Or(value <= best, hn::IsNaN(best)));
      hn::StoreU(hn::IfThenElse(stays, best, value), tag, &values[column]);
      hn::StoreU(hn::IfThenElse(hn::RebindMask(position_tag, stays), winner, here), position_tag,
                 &positions[column]);
    });
  }
};

template <class Format>
bool find_maxima(const Table& table, const ForwardProblem& problem, const BagSpan span) {
  using Scalar = typename Format::Scalar;
  constexpr ptrdiff_t kElementBytes = sizeof(typename Format::Element);
  const Batch& batch = problem.batch;
  const ConvertRow encode = row_converter(kScalarType<Scalar>, problem.output.type);
  TableRows<Scalar, /*kResolves=*/false> rows(table, problem, span);
  Maxima<Scalar> maxima;
  for (int32_t bag = span.first_bag; bag < span.end_bag; ++bag) {
    const Range whole{batch.offset(bag), batch.offset(bag + 1)};
    if (!batch.is_sound(bag, whole.begin, whole.end)) return false;
    const Range part = span.clip(whole);
    for (int32_t first = 0; first < table.dim; first += Maxima<Scalar>::kColumns) {
      const int32_t width = smaller(table.dim - first, Maxima<Scalar>::kColumns);
      maxima.clear(width);
      for (int64_t position = part.begin; position < part.end; ++position) {
        if (const std::byte* later = rows.peek(position + kPrefetchDistance)) {
          prefetch(later + (first * kElementBytes), width * kElementBytes);
        }
        if (const std::byte* row = rows.row(position)) {
          maxima.template add<Format>(row + (first * kElementBytes), width, position);
        }
      }
      encode(maxima.values.data(), problem.output.at(bag, first), width, 1);
      if (batch.winners == nullptr) continue;
      std::copy_n(maxima.positions.begin(), width,
                  batch.winners + (int64_t{bag} * table.dim) + first);
    }
  }
  return !rows.saw_bad_id();
}

template <bool kResolves, class Reader>
bool look_up_bags(const Reader reader, const TableLayout& layout, const ForwardProblem& problem,
                  const BagSpan span) {
  using Scalar = typename Reader::Scalar;
  const Batch batch = problem.batch;
  const FloatType output_type = problem.output.type;
  const Pooling pooling = layout.pooling;
  const Table& table = table_of(layout, span.place);
  const int32_t dim = table.dim;
  const Results results(layout, problem, span);
  TableRows<Scalar, kResolves> rows(table, problem, span);
  Range range{0, batch.offset(span.first_bag)};
  for (int32_t bag = span.first_bag; bag < span.end_bag; ++bag) {
    range = {range.end, batch.offset(bag + 1)};
    if (!batch.is_sound(bag, range.begin, range.end)) return false;
    if (pooling == Pooling::kNone) {
      copy_rows(reader, rows, span.clip(range), table, layout.output_columns, problem, results);
      continue;
    }
    const auto length = static_cast<uint32_t>(range.end - range.begin);
    const uint32_t divisor = pooling == Pooling::kMean ? batch.divisor(bag, length) : 1;
    const SumTarget<Scalar> target{results.place(bag - span.first_bag), output_type,
                                   static_cast<Scalar>(divisor)};
    sum_rows(reader, rows, span.clip(range), dim, target);
    results.finish(bag - span.first_bag);
  }
  return !rows.saw_bad_id();
}

// Returns false after a fault. Only a bad offset leaves the span unfinished.
bool look_up_span(const TableLayout& layout, const ForwardProblem& problem, BagSpan span) {
  const Table& table = table_of(layout, span.place);
  if (layout.pooling == Pooling::kMax) {
    return visit_any_format(table.type, [&](auto format) {
      return find_maxima<decltype(format)>(table, problem, span);
    });
  }
  if (!table.coding.is_set() && table.remapping.size == 0 && !problem.batch.repairs) {
    return visit_any_format(table.type, [&](auto format) {
      return look_up_bags<false>(FloatReader<decltype(format)>{}, layout, problem, span);
    });
  }
  return visit_reader(
      table, [&](auto reader) { return look_up_bags<true>(reader, layout, problem, span); });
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
  const BagSplit split(problem.batch, least_rows_per_task(layout.widest_dim),
                       pooled ? Cuts::kBetweenBags : Cuts::kAnywhere);
  log_line("cpu forward: ", split.ids_in_use(), " ids, ", split.tasks(), " tasks");
  const bool sound = split.run(threads, [&](BagSpan span) {
    return HWY_DYNAMIC_DISPATCH(look_up_span)(layout, problem, span) || attempt.is_repaired;
  });
  if (sound && !pooled) {
    zero_rows(layout, threads, problem, {split.ids_in_use(), problem.batch.num_ids});
  }
  return sound;
}

}  // namespace

size_t look_up_workspace_bytes(const TableLayout& layout, const Batch& batch, bool int8_output) {
  if (!int8_output) return 0;
  const int most_tasks =
      count_tasks(int64_t{batch.num_ids} + batch.num_bags, least_rows_per_task(layout.widest_dim));
  return most_tasks * Results::int8_workspace_per_task(layout);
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
      HWY_DYNAMIC_DISPATCH(look_up_span)(layout, problem, {0, {}, 0, 1, {0, count}});
    }
  });
}

}  // namespace rowpool::cpu
#endif

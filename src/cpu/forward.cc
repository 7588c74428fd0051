#include "cpu/forward.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/log.h"
#include "cpu/bags.h"
#include "cpu/prefetch.h"
#include "cpu/rows.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/forward.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/formats-inl.h"
#include "cpu/sum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

// The rows that a span's ids name, by position.
template <class Scalar>
class TableRows {
 public:
  TableRows(const Table& table, const ForwardProblem& problem, const BagSpan& span)
      : first_row_(problem.storage + table.storage_offset),
        stride_(table.stride),
        rows_(table.rows),
        plain_ids_(plain_ids(problem.batch.rule, table.rows)),
        rule_(problem.batch.rule),
        ids_(problem.batch.ids),
        weights_(static_cast<const Scalar*>(problem.batch.weights)),
        end_(span.ids.end) {}

  // Only a hint, so it saves the time of the rule.
  [[nodiscard]] HWY_INLINE const std::byte* peek(int64_t position) const {
    if (position >= end_) return nullptr;
    const auto id = static_cast<uint64_t>(ids_[position]);
    return id < rows_ ? first_row_ + (id * stride_) : nullptr;
  }

  HWY_INLINE const std::byte* row(int64_t position) {
    const int64_t id = ids_[position];
    if (HWY_LIKELY(static_cast<uint64_t>(id) < plain_ids_)) return first_row_ + (id * stride_);
    const uint32_t row = rule_.row_of(id, static_cast<uint32_t>(rows_));
    if (is_row(row)) return first_row_ + (row * stride_);
    if (row == kBadRow) saw_bad_id_ = true;
    return nullptr;
  }

  [[nodiscard]] HWY_INLINE Scalar weight(int64_t position) const {
    return weights_ == nullptr ? 1 : weights_[position];
  }

  [[nodiscard]] bool saw_bad_id() const { return saw_bad_id_; }

 private:
  const std::byte* first_row_;
  uint64_t stride_;
  uint64_t rows_;
  uint64_t plain_ids_;
  const IdRule& rule_;
  IndexArray ids_;
  const Scalar* weights_;
  int64_t end_;
  bool saw_bad_id_ = false;
};

template <class Format, class Scalar>
HWY_INLINE void copy_rows(TableRows<Scalar>& rows, Range range, int32_t dim,
                          const Matrix<std::byte>& output) {
  for (int64_t position = range.begin; position < range.end; ++position) {
    if (const std::byte* later = rows.peek(position + kPrefetchDistance)) {
      prefetch(later, ptrdiff_t{dim} * element_bytes(Format::kType));
    }
    const std::byte* from = rows.row(position);
    std::byte* to = output.at(position, 0);
    const size_t bytes = static_cast<size_t>(dim) * element_bytes(output.type);
    if (from == nullptr) {
      std::memset(to, 0, bytes);
    } else if (output.type == Format::kType) {
      std::memcpy(to, from, bytes);
    } else {
      visit_format<Scalar>(output.type, [&](auto format) ROWPOOL_CPU_INLINE_LAMBDA {
        convert_row<Format, decltype(format)>(from, to, dim, 1);
      });
    }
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
  TableRows<Scalar> rows(table, problem, span);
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

template <class Format>
bool look_up_bags(const TableLayout& layout, const ForwardProblem& problem, const BagSpan span) {
  using Scalar = typename Format::Scalar;
  const Batch batch = problem.batch;
  const Matrix<std::byte> output = problem.output;
  const Pooling pooling = layout.pooling;
  const Feature feature = layout.features[span.feature];
  const int32_t dim = layout.tables[feature.table].dim;
  const int32_t first_bag_of_feature = span.feature * batch.batch_size;
  TableRows<Scalar> rows(layout.tables[feature.table], problem, span);
  Range range{0, batch.offset(span.first_bag)};
  for (int32_t bag = span.first_bag; bag < span.end_bag; ++bag) {
    range = {range.end, batch.offset(bag + 1)};
    if (!batch.is_sound(bag, range.begin, range.end)) return false;
    if (pooling == Pooling::kNone) {
      copy_rows<Format>(rows, span.clip(range), dim, output);
      continue;
    }
    const auto length = static_cast<uint32_t>(range.end - range.begin);
    const uint32_t divisor = pooling == Pooling::kMean ? batch.divisor(bag, length) : 1;
    const SumTarget<Scalar> target{output.at(bag - first_bag_of_feature, feature.first_column),
                                   output.type, static_cast<Scalar>(divisor)};
    sum_rows<Format>(rows, span.clip(range), dim, target);
  }
  return !rows.saw_bad_id();
}

// Returns false at a fault.
bool look_up_span(const TableLayout& layout, const ForwardProblem& problem, BagSpan span) {
  const Table& table = layout.tables[layout.features[span.feature].table];
  return visit_any_format(table.type, [&](auto format) {
    using Format = decltype(format);
    return layout.pooling == Pooling::kMax ? find_maxima<Format>(table, problem, span)
                                           : look_up_bags<Format>(layout, problem, span);
  });
}

}  // namespace
}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowpool::cpu {
namespace {

HWY_EXPORT(look_up_span);

void zero_rows(const Threads& threads, const Matrix<std::byte>& output, Range rows, int32_t dim) {
  threads.share(rows.end - rows.begin, least_rows_per_task(dim), [&](Range share) {
    for (int64_t row = rows.begin + share.begin; row < rows.begin + share.end; ++row) {
      std::memset(output.at(row, 0), 0, static_cast<size_t>(dim) * element_bytes(output.type));
    }
  });
}

}  // namespace

void look_up(const TableLayout& layout, const Threads& threads, const ForwardProblem& problem) {
  const Batch& batch = problem.batch;
  const bool pooled = layout.pooling != Pooling::kNone;
  const BagSplit split(batch, least_rows_per_task(layout.widest_dim),
                       pooled ? Cuts::kBetweenBags : Cuts::kAnywhere);
  log_line("cpu forward: ", split.ids_in_use(), " ids, ", split.tasks(), " tasks");
  const bool sound = split.run(threads, [&](BagSpan span) {
    return HWY_DYNAMIC_DISPATCH(look_up_span)(layout, problem, span);
  });
  if (!sound) throw_first_fault(layout, batch, problem.op);
  if (!pooled) {
    zero_rows(threads, problem.output, {split.ids_in_use(), batch.num_ids}, layout.output_columns);
  }
}

}  // namespace rowpool::cpu
#endif

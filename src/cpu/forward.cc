#include "cpu/forward.h"

#include <algorithm>
#include <cstring>

#include "core/log.h"
#include "cpu/bags.h"
#include "cpu/prefetch.h"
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
class TableRows {
 public:
  TableRows(const Table& table, const ForwardProblem& problem, const BagSpan& span)
      : table_(table),
        first_row_(problem.storage + table.storage_offset),
        row_bytes_(table.row_bytes()),
        ids_(problem.batch.ids),
        weights_(problem.batch.weights),
        end_(span.ids.end) {}

  [[nodiscard]] HWY_INLINE const std::byte* peek(int64_t position) const {
    if (position >= end_) return nullptr;
    const int64_t id = ids_[position];
    return is_row(table_, id) ? first_row_ + (id * row_bytes_) : nullptr;
  }

  HWY_INLINE const std::byte* row(int64_t position) {
    const int64_t id = ids_[position];
    if (HWY_LIKELY(is_row(table_, id))) return first_row_ + (id * row_bytes_);
    if (id != ROWPOOL_PRUNED_ID) saw_bad_id_ = true;
    return nullptr;
  }

  [[nodiscard]] HWY_INLINE float weight(int64_t position) const {
    return weights_ == nullptr ? 1.0F : weights_[position];
  }

  [[nodiscard]] bool saw_bad_id() const { return saw_bad_id_; }

 private:
  Table table_;
  const std::byte* first_row_;
  int64_t row_bytes_;
  IndexArray ids_;
  const float* weights_;
  int64_t end_;
  bool saw_bad_id_ = false;
};

template <class Format>
HWY_INLINE void copy_rows(TableRows& rows, Range range, int32_t dim,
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
      visit_format(output.type, [&](auto format) ROWPOOL_CPU_INLINE_LAMBDA {
        for_each_vector(dim, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
          store<decltype(format)>(load<Format>(from, column, count), to, column, count);
        });
      });
    }
  }
}

template <class Format>
bool look_up_bags(const TableLayout& layout, const ForwardProblem& problem, const BagSpan span) {
  const Batch batch = problem.batch;
  const Matrix<std::byte> output = problem.output;
  const Pooling pooling = layout.pooling;
  const Feature feature = layout.features[span.feature];
  const int32_t dim = layout.tables[feature.table].dim;
  const int32_t first_bag_of_feature = span.feature * batch.batch_size;
  TableRows rows(layout.tables[feature.table], problem, span);
  for (int32_t bag = span.first_bag; bag < span.end_bag; ++bag) {
    const Range range{batch.offsets[bag], batch.offsets[bag + 1]};
    if (!batch.is_sound(bag, range.begin, range.end)) return false;
    if (pooling == Pooling::kNone) {
      copy_rows<Format>(rows, span.clip(range), dim, output);
      continue;
    }
    const int64_t divisor = pooling == Pooling::kMean ? range.end - range.begin : 1;
    sum_rows<Format>(rows, span.clip(range), dim,
                     {output.at(bag - first_bag_of_feature, feature.first_column), output.type,
                      static_cast<float>(std::max<int64_t>(divisor, 1))});
  }
  return !rows.saw_bad_id();
}

// Returns false at a fault.
bool look_up_span(const TableLayout& layout, const ForwardProblem& problem, BagSpan span) {
  const FloatType type = layout.tables[layout.features[span.feature].table].type;
  return visit_format(
      type, [&](auto format) { return look_up_bags<decltype(format)>(layout, problem, span); });
}

}  // namespace
}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowpool::cpu {
namespace {

HWY_EXPORT(look_up_span);

void zero_rows(const Threads& threads, const Matrix<std::byte>& output, Range rows, int32_t dim) {
  const int64_t count = rows.end - rows.begin;
  const int tasks = count_tasks(count, least_rows_per_task(dim));
  threads.run(tasks, [&](int task) {
    const int64_t end = rows.begin + share_start(count, tasks, task + 1);
    for (int64_t row = rows.begin + share_start(count, tasks, task); row < end; ++row) {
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
  if (!sound) throw_first_fault(layout, batch, ROWPOOL_OPERATOR_TABLES_FORWARD);
  if (!pooled) {
    zero_rows(threads, problem.output, {split.ids_in_use(), batch.num_ids}, layout.output_columns);
  }
}

}  // namespace rowpool::cpu
#endif

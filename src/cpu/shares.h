#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/arena.h"
#include "core/arithmetic.h"
#include "cpu/terms.h"
#include "cpu/threads.h"
#include "ops/tables.h"

// Shares the terms of an update among tasks.
namespace rowpool::cpu {

// Layers whose rows are summed side by side as one row, so that short rows fill a vector.
struct Band {
  static constexpr int32_t kMostColumns = 32;  // Of a band of several layers.

  static int32_t most_layers(const TableLayout& layout) {
    return static_cast<int32_t>(
        larger<int64_t>(smaller<int64_t>(kMostColumns / layout.widest_dim, layout.layers), 1));
  }
  static int64_t count(const TableLayout& layout) {
    return ceil_div<int64_t>(layout.layers, most_layers(layout));
  }
  static Band at(const TableLayout& layout, int64_t index) {
    const int64_t first = index * most_layers(layout);
    return {first,
            static_cast<int32_t>(smaller<int64_t>(most_layers(layout), layout.layers - first))};
  }

  int64_t first_layer = 0;
  int32_t layers = 1;
};

// Adjacent columns of a row.
struct Strip {
  static constexpr int32_t kColumns = 1 << 15;  // Of a row that is cut into several.

  static Strip at(int32_t first, int32_t dim) { return {first, smaller(dim - first, kColumns)}; }

  int32_t first;
  int32_t width;
};

// Tasks take equal numbers of terms, so a much-used row is summed by several. Each has two sums:
// its part of a row that an earlier task began, and the latest row that it began itself. The first
// task has only the latter.
//
// A lone task splits no row, so it sums a very wide one a strip at a time. That changes no bit, and
// keeps the workspace of a few ids small.
class TaskSums {
 public:
  TaskSums(Arena& arena, const TableLayout& layout, int64_t most_terms)
      : columns_(tasks_for(layout, most_terms) == 1 ? smaller(width_of(layout), Strip::kColumns)
                                                    : width_of(layout)),
        stride_(round_up(int64_t{columns_} * scalar_bytes(layout.tables[0].type), kAlignment)),
        sums_(arena.take<std::byte>(
            most_terms == 0 ? 0 : stride_ * ((2 * tasks_for(layout, most_terms)) - 1))) {}

  static int tasks_for(const TableLayout& layout, int64_t terms) {
    return count_tasks(terms * Band::count(layout), least_rows_per_task(width_of(layout)));
  }

  // If not, the row must be summed in strips.
  [[nodiscard]] bool hold(int32_t dim) const { return dim <= columns_; }

  [[nodiscard]] void* continued(int task) const { return at(larger((2 * task) - 1, 0)); }
  [[nodiscard]] void* begun(int task) const { return at(2 * task); }

 private:
  static constexpr int64_t kAlignment = 128;  // Whole vectors, and lines of their own.

  static int32_t width_of(const TableLayout& layout) {
    return layout.widest_dim * Band::most_layers(layout);
  }

  [[nodiscard]] void* at(int index) const { return sums_ + (stride_ * index); }

  int32_t columns_;
  int64_t stride_;
  std::byte* sums_;
};

struct Backward {
  const TableLayout& layout;
  const UpdateProblem& problem;
  Terms terms;
  TaskSums sums;
};

// The terms of one task of `tasks`, which use the sums from `first_sum` on. A run is adjacent terms
// of one row.
class TermShare {
 public:
  TermShare(const Backward& backward, int tasks, int task, int first_sum = 0)
      : backward_(backward),
        tasks_(tasks),
        task_(task),
        first_sum_(first_sum),
        range_{start_of(task), start_of(task + 1)},
        whole_rows_{range_.begin + (backward.terms.continues_row(range_.begin) ? 1 : 0),
                    range_.end - (backward.terms.continues_row(range_.end) ? 1 : 0)},
        continued_(backward.sums.continued(first_sum + task)),
        begun_(backward.sums.begun(first_sum + task)) {}

  [[nodiscard]] Range range() const { return range_; }

  // For a run that is all of its row's terms in this share.
  template <class Scalar>
  [[nodiscard]] Scalar* sum_for(Range run) const {
    return static_cast<Scalar*>(run.begin < whole_rows_.begin ? continued_ : begun_);
  }

  [[nodiscard]] bool is_whole_row(Range run) const {
    return run.begin >= whole_rows_.begin && run.end <= whole_rows_.end;
  }

  // All the terms of the row that begins here and goes on in later tasks, if there is one.
  [[nodiscard]] std::optional<Range> split_row() const {
    if (!backward_.terms.continues_row(range_.end)) return std::nullopt;
    const Range all = backward_.terms.visit_keys([&](const auto* items) {
      const auto [first, last] =
          std::equal_range(items, items + backward_.terms.count(), items[range_.end],
                           [](const auto& a, const auto& b) { return a.key < b.key; });
      return Range{first - items, last - items};
    });
    return all.begin < range_.begin ? std::nullopt : std::optional(all);
  }

  // The split row's sum, once every task has summed its part.
  template <class Scalar>
  [[nodiscard]] Scalar* join(Range split, int32_t width) const {
    auto* sum = sum_for<Scalar>(split);
    for (int later = task_ + 1; start_of(later) < split.end; ++later) {
      const auto* part = static_cast<const Scalar*>(backward_.sums.continued(first_sum_ + later));
      for (int32_t column = 0; column < width; ++column) sum[column] += part[column];
    }
    return sum;
  }

 private:
  [[nodiscard]] int64_t start_of(int task) const {
    return share_start(backward_.terms.count(), tasks_, task);
  }

  const Backward& backward_;
  int tasks_;
  int task_;
  int first_sum_;
  Range range_;
  Range whole_rows_;  // Without the first and the last term, if their rows are split.
  void* continued_;
  void* begun_;
};

}  // namespace rowpool::cpu

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/arena.h"
#include "core/arithmetic.h"
#include "cpu/plan.h"
#include "cpu/threads.h"
#include "ops/tables.h"

// Sums each row's gradients, for an optimizer or for a table's gradient.
namespace rowpool::cpu {

// One addend of the gradient of the row that has `key`.
struct Term {
  uint32_t key;
  float weight;  // Unused for float64.
  const std::byte* gradient;
};

template <class Scalar>
Scalar weight_of(Pooling pooling, const Batch& batch, const Lookup& lookup) {
  const auto* weights = static_cast<const Scalar*>(batch.weights);
  const Scalar weight = weights == nullptr ? 1 : weights[lookup.position];
  if (pooling != Pooling::kMean) return weight;
  // Unsigned, so that offsets that changed after planning cannot overflow.
  const auto length = static_cast<uint32_t>(batch.offset(lookup.bag + 1)) -
                      static_cast<uint32_t>(batch.offset(lookup.bag));
  return weight / static_cast<Scalar>(batch.divisor(lookup.bag, length));
}

// The table that holds a key, for keys that seldom leave it.
class TableCursor {
 public:
  explicit TableCursor(const TableLayout& layout) : tables_(layout.tables), table_(tables_[0]) {}

  const Table& operator*() const { return table_; }
  const Table* operator->() const { return &table_; }
  [[nodiscard]] uint32_t index() const { return index_; }
  [[nodiscard]] uint32_t row_of(uint32_t key) const { return key - table_.first_key; }
  [[nodiscard]] bool holds(uint32_t key) const { return row_of(key) < table_.rows; }
  [[nodiscard]] int64_t offset_of(uint32_t key) const { return table_.row_offset(row_of(key)); }

  // Returns whether it moved.
  bool seek(uint32_t key) {
    if (holds(key)) return false;
    const auto found = std::partition_point(
        tables_.begin(), tables_.end(),
        [&](const Table& table) { return table.first_key + table.rows <= key; });
    table_ = *found;
    index_ = static_cast<uint32_t>(found - tables_.begin());
    return true;
  }

 private:
  const std::vector<Table>& tables_;
  Table table_;
  uint32_t index_ = 0;
};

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
        stride_(round_up(int64_t{columns_} * scalar_bytes(layout.tables[0].type), kLineBytes)),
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
  static constexpr int64_t kLineBytes = 128;  // Also whole vectors.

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
  const Term* terms;  // In order of key.
  int64_t num_terms;
  TaskSums sums;

  [[nodiscard]] bool continues_row(int64_t index) const {
    return index > 0 && index < num_terms && terms[index].key == terms[index - 1].key;
  }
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
        whole_rows_{range_.begin + (backward.continues_row(range_.begin) ? 1 : 0),
                    range_.end - (backward.continues_row(range_.end) ? 1 : 0)},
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
    if (!backward_.continues_row(range_.end)) return std::nullopt;
    const Term* terms = backward_.terms;
    const auto [first, last] =
        std::equal_range(terms, terms + backward_.num_terms, terms[range_.end],
                         [](const Term& a, const Term& b) { return a.key < b.key; });
    if (first - terms < range_.begin) return std::nullopt;
    return Range{first - terms, last - terms};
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
    return share_start(backward_.num_terms, tasks_, task);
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

// Writes the sum of a run, in order, to one of the TaskSums: the strip of each layer.
using SumTerms = void (*)(const Backward& backward, Band band, Range run, Strip strip, void* sum);
SumTerms term_summer(const Backward& backward, Band band);

}  // namespace rowpool::cpu

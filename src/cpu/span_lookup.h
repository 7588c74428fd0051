#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "cpu/bags.h"
#include "cpu/results.h"
#include "cpu/window.h"
#include "ops/tables.h"

namespace rowpool::cpu {

// What a task needs to look up one span.
struct SpanLookup {
  const TableLayout& layout;
  const ForwardProblem& problem;
  const Table& table;
  const BagSpan& span;
  const Results& results;
  RowWindow& window;

  // Calls visit(first bag, count, BagBounds::starts) on all the bags. Returns false at a bad
  // offset.
  template <class Visitor>
  [[nodiscard]] bool for_some_bags(const Visitor& visit) const {
    BagBounds bounds;
    for (int32_t first = span.first_bag; first < span.end_bag; first += BagBounds::kMostBags) {
      const int32_t count = smaller(span.end_bag - first, BagBounds::kMostBags);
      if (!bounds.read(problem.batch, span.ids, first, count)) return false;
      visit(first, count, bounds.starts());
    }
    return true;
  }
};

// One for each kind of pooling. Each returns false at a bad offset.
bool sum_bags(const SpanLookup& lookup);
bool find_maxima(const SpanLookup& lookup);
bool copy_rows(const SpanLookup& lookup);

}  // namespace rowpool::cpu

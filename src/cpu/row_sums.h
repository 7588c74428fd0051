#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "cpu/prefetch.h"
#include "cpu/shares.h"
#include "cpu/terms.h"
#include "ops/tables.h"

// Sums each row's gradients, for an optimizer or for a table's gradient.
namespace rowpool::cpu {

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

// Adjacent runs of terms, and where their sums go: the strip of each layer of the band.
struct RunsToSum {
  const int32_t* starts;  // Then where the last one ends.
  int count;
  Band band;
  Strip strip;
  std::byte* sums;
  int64_t stride;
};
using SumRuns = void (*)(const Backward& backward, TermWindow& window, const RunsToSum& runs);

// Walks through the rows whose terms all lie in a share, and leaves the sums of the others in the
// TaskSums. It sums a block of rows at a time. The ends of runs cannot be predicted, so a loop
// that also used each sum would keep one row's arithmetic from overlapping the next one's.
class RowSums {
 public:
  RowSums(const Backward& backward, const TermShare& share, Band band);

  // Moves on to the next block, whose rows are of one table. Returns false at the end.
  bool next();

  [[nodiscard]] int count() const { return end_ - first_; }

  // A row counts from the block's first, and later blocks' rows may be known too.
  [[nodiscard]] bool is_known(int row) const { return first_ + row < listed_; }
  [[nodiscard]] uint32_t key(int row) const { return keys_[first_ + row]; }
  [[nodiscard]] Range run(int row) const {
    return {starts_[first_ + row], starts_[first_ + row + 1]};
  }

  // Then the block is one row, which is not yet summed.
  [[nodiscard]] bool needs_strips() const { return !backward_.sums.hold(table_->dim); }
  // Leaves the sum in sum(0).
  void sum_strip(Strip strip);

  template <class Scalar>
  [[nodiscard]] Scalar* sum(int row) const {
    return reinterpret_cast<Scalar*>(sums_ + (row * stride_));
  }

 private:
  static constexpr int kMostListed = 512;
  static constexpr int kMostInBlock = 64;
  static constexpr int64_t kBlockBytes = 8 << 10;

  void list_more_runs();

  const Backward& backward_;
  const TermShare& share_;
  Band band_;
  SumRuns sum_runs_;
  TableCursor table_;
  TermWindow window_;
  int first_ = 0;
  int end_ = 0;
  int listed_ = 0;
  std::byte* sums_ = nullptr;
  int64_t stride_ = 0;
  std::array<int32_t, kMostListed + 1> starts_;
  std::array<uint32_t, kMostListed + 1> keys_;
  alignas(kLineBytes) std::array<std::byte, kBlockBytes> block_;
};

}  // namespace rowpool::cpu

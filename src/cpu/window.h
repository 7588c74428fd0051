#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/prefetch.h"
#include "cpu/threads.h"
#include "ops/tables.h"

// Checks a batch some hundreds of entries at a time, so that the loops over rows know nothing of
// the ids' and the offsets' types, nor of remappings and repairs.
namespace rowpool::cpu {

// The checked offsets of some bags.
class BagBounds {
 public:
  static constexpr int32_t kMostBags = 256;

  // Clips the bags to `ids`. Returns false if one is not sound.
  [[nodiscard]] bool read(const Batch& batch, Range ids, int32_t first_bag, int32_t count);

  // Where each bag begins, and then where the last one ends.
  [[nodiscard]] const int32_t* starts() const { return starts_.data(); }

 private:
  std::array<int32_t, kMostBags + 1> starts_;
};

// The rows that some of a span's ids name, whatever their bags.
class RowWindow {
 public:
  static constexpr int kMostIds = 512;

  RowWindow(const Table& table, const Batch& batch, const std::byte* storage, Range ids);

  // `range` lies in the span, and has at most kMostIds.
  void stage(Range range);

  // From the staged range's first position on. A row is null if its id is left out or bad. After
  // the range come distance() more, which are only to be prefetched.
  [[nodiscard]] const std::byte* const* rows() const { return rows_.data(); }
  [[nodiscard]] int distance() const { return distance_; }
  [[nodiscard]] Prefetching prefetching() const { return prefetching_; }
  [[nodiscard]] bool saw_bad_id() const { return saw_bad_id_; }

  // Calls visit(position, row, a later row to prefetch) for a range of any length. With
  // Prefetching::kNone that is the row itself, which spares the visitor a branch.
  template <class Visitor>
  [[gnu::always_inline]] void for_each_row(Range range, const Visitor& visit) {
    for (int64_t position = range.begin; position < range.end;) {
      if (position < staged_.begin || position >= staged_.end) {
        stage({position, std::min(position + kMostIds, ids_.end)});
      }
      const std::byte* const* row = &rows_[position - staged_.begin];
      const int64_t distance = distance_;
      for (const int64_t end = std::min(range.end, staged_.end); position < end;
           ++position, ++row) {
        visit(position, *row, row[distance]);
      }
    }
  }

 private:
  void resolve(int64_t first, int64_t count);

  alignas(kLineBytes) std::array<const std::byte*, kMostIds + kFarthestPrefetch> rows_;
  const Table& table_;
  const Batch& batch_;
  const std::byte* first_row_;
  Range ids_;
  Range staged_{0, 0};
  bool saw_bad_id_ = false;
  Prefetching prefetching_;
  int distance_;
};

}  // namespace rowpool::cpu

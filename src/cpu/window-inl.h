// Turns ids into the addresses of their rows. Highway includes this once for each instruction set.
#if defined(ROWPOOL_CPU_WINDOW_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWPOOL_CPU_WINDOW_INL_H_
#undef ROWPOOL_CPU_WINDOW_INL_H_
#else
#define ROWPOOL_CPU_WINDOW_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/bags.h"
#include "cpu/prefetch.h"
#include "ops/tables.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {

// The rows of some adjacent ids. A row is null if its id is left out or bad.
template <class Scalar>
struct StagedRows {
  int64_t count;
  const uintptr_t* rows;
  const uintptr_t* later_rows;
  const Scalar* weights;

  // NOLINTBEGIN(performance-no-int-to-ptr): a bad id's address must not be a pointer.
  [[nodiscard]] HWY_INLINE const std::byte* row(int64_t index) const {
    return reinterpret_cast<const std::byte*>(rows[index]);
  }
  [[nodiscard]] HWY_INLINE const std::byte* later(int64_t index) const {
    return reinterpret_cast<const std::byte*>(later_rows[index]);
  }
  // NOLINTEND(performance-no-int-to-ptr)
  [[nodiscard]] HWY_INLINE Scalar weight(int64_t index) const { return weights[index]; }
};

// A window on a span's ids. It checks, remaps and repairs some hundreds at a time, whatever their
// bags, so that the loops over rows know nothing of ids.
class RowWindow {
 public:
  RowWindow(const Table& table, const Batch& batch, const std::byte* storage, Range ids)
      : table_(table),
        batch_(batch),
        first_row_(reinterpret_cast<uintptr_t>(storage) + table.storage_offset),
        end_of_ids_(ids.end),
        distance_(prefetch_distance(table.row_bytes())) {}

  // The first part of `range`, which is not empty and lies in the span.
  template <class Scalar>
  HWY_INLINE StagedRows<Scalar> start_of(Range range) {
    if (HWY_UNLIKELY(range.begin < staged_.begin || range.end > staged_.end)) stage(range.begin);
    const uintptr_t* rows = &rows_[range.begin - staged_.begin];
    const auto* weights = static_cast<const Scalar*>(batch_.weights);
    return {std::min(range.end, staged_.end) - range.begin, rows, rows + distance_,
            weights == nullptr ? kOnes<Scalar>.data() : weights + range.begin};
  }

  [[nodiscard]] bool saw_bad_id() const { return saw_bad_id_; }

 private:
  static constexpr int kIds = 512;

  template <class Scalar>
  static constexpr std::array<Scalar, kIds> kOnes = [] {
    std::array<Scalar, kIds> ones{};
    for (Scalar& one : ones) one = 1;
    return ones;
  }();

  HWY_NOINLINE void stage(int64_t first) {
    staged_ = {first, std::min(first + kIds, end_of_ids_)};
    const int64_t count = std::min(staged_.end + distance_, end_of_ids_) - first;
    const bool are_plain = visit_ids(batch_.ids, [&](const auto* ids) HWY_ATTR {
      return table_.remapping.size == 0 && stage_plain(ids + first, count);
    });
    if (!are_plain) stage_any(first, count);
    std::fill_n(&rows_[count], staged_.end - first + distance_ - count, 0);
  }

  // Without a branch, so that it is vectorized. Only an id that is not plain sets the sign.
  template <class Id>
  HWY_INLINE bool stage_plain(const Id* HWY_RESTRICT ids, int64_t count) {
    const uint64_t last = plain_ids(batch_.rule, table_.rows) - 1;
    const uintptr_t first_row = first_row_;
    const uint32_t stride = table_.stride;
    uint64_t signs = 0;
    for (int64_t index = 0; index < count; ++index) {
      const auto id = static_cast<uint64_t>(int64_t{ids[index]});
      signs |= id | (last - id);
      rows_[index] = first_row + (id * stride);
    }
    return static_cast<int64_t>(signs) >= 0;
  }

  void stage_any(int64_t first, int64_t count) {
    const Batch batch = batch_;  // The writes cannot alias these.
    const Table table = table_;
    uint32_t faults = 0;
    for (int64_t index = 0; index < count; ++index) {
      const ResolvedId found = batch.resolve(batch.ids[first + index], table.rows, table.remapping);
      faults |= found.faults;
      rows_[index] = is_row(found.row) ? first_row_ + (uint64_t{found.row} * table.stride) : 0;
    }
    if (faults != 0) saw_bad_id_ = true;
  }

  const Table& table_;
  const Batch& batch_;
  uintptr_t first_row_;
  int64_t end_of_ids_;
  int64_t distance_;
  Range staged_{0, 0};
  bool saw_bad_id_ = false;
  // After those of the staged ids come the ones to prefetch.
  alignas(kLineBytes) std::array<uintptr_t, kIds + kFarthestPrefetch + 1> rows_;
};

}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

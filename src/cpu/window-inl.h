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
#include <cstring>

#include "cpu/bags.h"
#include "cpu/prefetch.h"
#include "ops/tables.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {

template <class T>
HWY_INLINE T element_at(uintptr_t array, int64_t index) {
  T value;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the array's first elements do not exist.
  std::memcpy(static_cast<void*>(&value),
              reinterpret_cast<const void*>(array + (index * sizeof(T))), sizeof(T));
  return value;
}

// The rows of some ids, by position. A row is null if its id is left out or bad. The arrays are
// given by where position 0 would lie.
template <class Scalar>
struct StagedRows {
  Range range{0, 0};
  uintptr_t rows = 0;
  uintptr_t later_rows = 0;
  uintptr_t weights = 0;

  [[nodiscard]] HWY_INLINE const std::byte* row(int64_t position) const {
    return element_at<const std::byte*>(rows, position);
  }
  [[nodiscard]] HWY_INLINE const std::byte* later(int64_t position) const {
    return element_at<const std::byte*>(later_rows, position);
  }
  [[nodiscard]] HWY_INLINE Scalar weight(int64_t position) const {
    return element_at<Scalar>(weights, position);
  }
};

// A window on a span's ids. It checks, remaps and repairs some hundreds at a time, whatever their
// bags, so that the loops over rows know nothing of ids.
class RowWindow {
 public:
  RowWindow(const Table& table, const Batch& batch, const std::byte* storage, Range ids)
      : table_(table),
        batch_(batch),
        first_row_(reinterpret_cast<uintptr_t>(storage) + table.storage_offset),
        ids_(batch.ids.data),
        id_shift_(batch.ids.is_64_bit ? 3 : 2),
        first_id_(ids.begin),
        end_of_ids_(ids.end),
        distance_(prefetch_distance(table.row_bytes())) {}

  // Replaces the rows that it gave before. `first` lies in the span.
  template <class Scalar>
  HWY_INLINE StagedRows<Scalar> from(int64_t first) {
    const int64_t end = stage(first);
    const uintptr_t rows = reinterpret_cast<uintptr_t>(rows_.data()) - (first * sizeof(uintptr_t));
    const uintptr_t ones =
        reinterpret_cast<uintptr_t>(kOnes<Scalar>.data()) - (first * sizeof(Scalar));
    return {{first, end},
            rows,
            rows + (distance_ * sizeof(uintptr_t)),
            batch_.weights == nullptr ? ones : reinterpret_cast<uintptr_t>(batch_.weights)};
  }

  [[nodiscard]] bool saw_bad_id() const { return saw_bad_id_; }

  // For the ids that the next staging reads, since no work overlaps that.
  HWY_INLINE void prefetch_after(int64_t position) const {
    prefetch_lines<3 * kLineBytes>(ids_, (position + kIds + kFarthestPrefetch) << id_shift_);
  }

 private:
  static constexpr int kIds = 512;

  template <class Scalar>
  static constexpr std::array<Scalar, kIds> kOnes = [] {
    std::array<Scalar, kIds> ones{};
    for (Scalar& one : ones) one = 1;
    return ones;
  }();

  // Returns where the staged ids end.
  HWY_NOINLINE int64_t stage(int64_t first) {
    const int64_t end = std::min(first + kIds, end_of_ids_);
    const int64_t count = std::min(end + distance_, end_of_ids_) - first;
    const bool are_plain = visit_ids(batch_.ids, [&](const auto* ids) HWY_ATTR {
      return table_.remapping.size == 0 && stage_plain(ids + first, count);
    });
    if (!are_plain) stage_any(first, count);
    std::fill_n(&rows_[count], end - first + distance_ - count, first_row_);
    if (first == first_id_) request_first_rows(std::min(distance_, count));
    return end;
  }

  // A span has no earlier rows to do so.
  HWY_INLINE void request_first_rows(int64_t count) const {
    const int64_t bytes = table_.row_bytes();
    const auto rows = reinterpret_cast<uintptr_t>(rows_.data());
    for (int64_t at = 0; at < count; ++at) prefetch(element_at<const std::byte*>(rows, at), bytes);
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
  const void* ids_;
  int id_shift_;
  int64_t first_id_;
  int64_t end_of_ids_;
  int64_t distance_;
  bool saw_bad_id_ = false;
  // After those of the staged ids come the ones to prefetch.
  alignas(kLineBytes) std::array<uintptr_t, kIds + kFarthestPrefetch + 1> rows_;
};

// The window's present rows, where the compiler can keep them in registers.
template <class Scalar>
class RowCursor {
 public:
  explicit RowCursor(RowWindow& window) : window_(window) {}

  HWY_INLINE const StagedRows<Scalar>& holding(int64_t position) {
    if (HWY_UNLIKELY(position >= staged_.range.end || position < staged_.range.begin)) {
      staged_ = window_.from<Scalar>(position);
    }
    return staged_;
  }

 private:
  RowWindow& window_;
  StagedRows<Scalar> staged_;
};

// The checked offsets of some bags.
class BagBounds {
 public:
  static constexpr int32_t kMostBags = 128;

  // Clips the bags to `ids`. Returns false if one is not sound.
  HWY_NOINLINE bool read(const Batch& batch, Range ids, int32_t first_bag, int32_t count) {
    const int32_t stored = clamp(batch.num_offsets - first_bag, 0, count + 1);
    std::array<int64_t, kMostBags + 1> offsets;
    visit_ids(batch.offsets, [&](const auto* given) HWY_ATTR {
      for (int32_t at = 0; at < stored; ++at) offsets[at] = given[first_bag + at];
      prefetch_lines<kMostBags * sizeof(*given)>(given, (first_bag + stored) * sizeof(*given));
    });
    for (int32_t at = stored; at <= count; ++at) offsets[at] = batch.implied_offset(first_bag + at);
    // Without a branch, so that it is vectorized. Only a fall or a negative offset sets the sign.
    uint64_t signs = 0;
    for (int32_t at = 0; at < count; ++at) {
      const auto end = static_cast<uint64_t>(offsets[at + 1]);
      signs |= end | (end - offsets[at]);
    }
    if (static_cast<int64_t>(signs) < 0 || !batch.is_sound(first_bag, offsets[0], offsets[count])) {
      return false;
    }
    const auto least = static_cast<int32_t>(ids.begin);
    const auto most = static_cast<int32_t>(ids.end);
    for (int32_t at = 0; at <= count; ++at) {
      positions_[at] = clamp(static_cast<int32_t>(offsets[at]), least, most);
    }
    return true;
  }

  HWY_INLINE Range operator[](int32_t bag) const { return {positions_[bag], positions_[bag + 1]}; }

 private:
  std::array<int32_t, kMostBags + 1> positions_;
};

}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

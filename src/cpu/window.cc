#include "cpu/window.h"

#include <algorithm>
#include <array>

#include "cpu/ids.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/window.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

// These loops have no branch, so that they are vectorized: a flaw sets the sign of `signs`.

// Returns false unless all the ids are below `plain`.
bool find_plain_rows(IndexArray given, Range range, uint64_t plain, const std::byte* first_row,
                     uint32_t stride, const std::byte** HWY_RESTRICT rows) {
  return visit_ids(given, [=](const auto* ids) HWY_ATTR {
    uint64_t signs = 0;
    for (int64_t position = range.begin; position < range.end; ++position) {
      const auto id = static_cast<uint64_t>(int64_t{ids[position]});
      signs |= id | (plain - 1 - id);
      rows[position - range.begin] = address_at(first_row, id * stride);
    }
    return static_cast<int64_t>(signs) >= 0;
  });
}

bool read_bounds(const Batch& batch, Range ids, int32_t first_bag, int32_t count,
                 int32_t* HWY_RESTRICT starts) {
  const int32_t stored = clamp(batch.num_offsets - first_bag, 0, count + 1);
  std::array<int64_t, BagBounds::kMostBags + 1> offsets;
  visit_ids(batch.offsets, [&](const auto* given) HWY_ATTR {
    for (int32_t at = 0; at < stored; ++at) offsets[at] = given[int64_t{first_bag} + at];
  });
  for (int32_t at = stored; at <= count; ++at) offsets[at] = batch.implied_offset(first_bag + at);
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
    starts[at] = clamp(static_cast<int32_t>(offsets[at]), least, most);
  }
  return true;
}

}  // namespace
}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowpool::cpu {

namespace {

HWY_EXPORT(find_plain_rows);
HWY_EXPORT(read_bounds);

Prefetching prefetching_for(const Table& table, const std::byte* first_row) {
  if (int64_t{table.rows} * table.stride < kLeastBytesToPrefetch) return Prefetching::kNone;
  const auto unit = std::min<uintptr_t>(uintptr_t{1} << ceil_log2(table.row_bytes()), kLineBytes);
  const bool is_aligned = (reinterpret_cast<uintptr_t>(first_row) | table.stride) % unit == 0;
  return is_aligned ? Prefetching::kAligned : Prefetching::kAnyRows;
}

}  // namespace

bool BagBounds::read(const Batch& batch, Range ids, int32_t first_bag, int32_t count) {
  return HWY_DYNAMIC_DISPATCH(read_bounds)(batch, ids, first_bag, count, starts_.data());
}

RowWindow::RowWindow(const Table& table, const Batch& batch, const std::byte* storage, Range ids)
    : table_(table),
      batch_(batch),
      first_row_(address_at(storage, table.storage_offset)),
      ids_(ids),
      prefetching_(prefetching_for(table, first_row_)),
      distance_(prefetching_ == Prefetching::kNone ? 0 : prefetch_distance(table.row_bytes())) {}

void RowWindow::stage(Range range) {
  const bool is_first = staged_.end == 0;
  staged_ = range;
  const int64_t wanted = range.end - range.begin + distance_;
  const int64_t count = std::min(wanted, ids_.end - range.begin);
  const bool are_plain =
      table_.remapping.size == 0 &&
      HWY_DYNAMIC_DISPATCH(find_plain_rows)(batch_.ids, {range.begin, range.begin + count},
                                            plain_ids(batch_.rule, table_.rows), first_row_,
                                            table_.stride, rows_.data());
  if (!are_plain) resolve(range.begin, count);
  std::fill(rows_.begin() + count, rows_.begin() + wanted, first_row_);
  if (!is_first) return;
  // No earlier row has asked for these.
  const int64_t bytes = table_.row_bytes();
  for (int64_t at = 0; at < std::min<int64_t>(distance_, count); ++at) prefetch(rows_[at], bytes);
}

void RowWindow::resolve(int64_t first, int64_t count) {
  const Batch batch = batch_;  // The writes cannot alias these.
  const Table table = table_;
  uint32_t faults = 0;
  for (int64_t index = 0; index < count; ++index) {
    const ResolvedId found = batch.resolve(batch.ids[first + index], table.rows, table.remapping);
    faults |= found.faults;
    rows_[index] = is_row(found.row) ? first_row_ + (uint64_t{found.row} * table.stride) : nullptr;
  }
  if (faults != 0) saw_bad_id_ = true;
}

}  // namespace rowpool::cpu
#endif

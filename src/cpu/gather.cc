#include "cpu/gather.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "core/arithmetic.h"
#include "core/log.h"
#include "cpu/copy.h"
#include "cpu/faults.h"
#include "cpu/ids.h"
#include "cpu/prefetch.h"
#include "cpu/rows.h"

namespace rowpool::cpu {
namespace {

constexpr int64_t kLeastIdsPerCheck = 1 << 15;
// Costs are in bytes copied. Finding a row costs as much as copying a few.
constexpr int64_t kCostOfRow = 16;
constexpr int64_t kLeastCostPerTask = 1 << 16;
// The processor overlaps the reads of shorter rows by itself.
constexpr int64_t kLeastRowBytesToPrefetch = 32;

// Returns range.end if there is none.
int64_t find_bad_id(const Selection& selection, IdRule rule, Range range) {
  return visit_ids(selection.ids, [&](const auto* ids) {
    // A first pass without branches, which vectorizes. Only an id that is not plain sets the sign.
    const uint64_t last = plain_ids(rule, selection.rows) - 1;
    uint64_t signs = 0;
    for (int64_t position = range.begin; position < range.end; ++position) {
      const auto id = static_cast<uint64_t>(int64_t{ids[position * selection.id_stride]});
      signs |= id | (last - id);
    }
    if (static_cast<int64_t>(signs) >= 0) return range.end;
    for (int64_t position = range.begin; position < range.end; ++position) {
      if (rule.row_of(ids[position * selection.id_stride], selection.rows) == kBadRow) {
        return position;
      }
    }
    return range.end;
  });
}

void check_ids(const Threads& threads, const GatherProblem& problem, int64_t member) {
  const Selection& selection = problem.selections[member];
  FirstFault first;
  threads.share(selection.num_ids, kLeastIdsPerCheck, [&](Range share) {
    const int64_t found = find_bad_id(selection, problem.rule, share);
    if (found == share.end) return;
    first.add({problem.op, ROWPOOL_FAULT_ID, member, found,
               selection.ids[found * selection.id_stride], selection.rows});
  });
  first.throw_if_any();
}

[[gnu::noinline]] void zero_row(const GatherProblem& problem, const Selection& selection,
                                std::byte* row) {
  const int64_t bytes =
      problem.conversion ? element_bytes(problem.conversion->to) : selection.element_bytes;
  if (selection.to.inner == bytes) {
    std::memset(row, 0, selection.inner * bytes);
    return;
  }
  constexpr std::array<std::byte, 16> kZero{};
  StridedCopy{selection.inner, bytes, 0, selection.to.inner}(kZero.data(), row);
}

// Moves rows up to the first id that is not plain, and returns its position.
template <class Id, class Move>
[[gnu::always_inline]] inline int64_t move_plain_rows(const Selection& selection, const Id* ids,
                                                      uint64_t plain, const std::byte* input,
                                                      std::byte* output, Range range,
                                                      const Move& move) {
  const int64_t row_bytes = selection.inner * selection.element_bytes;
  const bool prefetches = row_bytes >= kLeastRowBytesToPrefetch &&
                          selection.from.inner == selection.element_bytes &&
                          selection.rows * selection.from.row >= kLeastBytesToPrefetch;
  const int64_t distance = prefetch_distance(row_bytes);
  const Id* next = ids + (range.begin * selection.id_stride);
  output += range.begin * selection.to.row;
#pragma GCC unroll 4
  for (int64_t position = range.begin; position < range.end; ++position) {
    if (prefetches && position + distance < range.end) {
      const int64_t later = next[distance * selection.id_stride];
      if (static_cast<uint64_t>(later) < plain) {
        prefetch(input + (later * selection.from.row), row_bytes);
      }
    }
    const int64_t id = *next;
    if (static_cast<uint64_t>(id) >= plain) return position;
    move(input + (id * selection.from.row), output);
    next += selection.id_stride;
    output += selection.to.row;
  }
  return range.end;
}

// `range` counts the output's rows through all of `outer`. kPackedBytes, unless 0, is the
// stride of the rows on both sides, and the ids are then adjacent too.
template <int64_t kPackedBytes = 0, class Id, class Move>
[[gnu::noinline]] void move_rows(const GatherProblem& problem, const Selection& given,
                                 const Id* ids, Range range, const Move move) {
  // NOLINTNEXTLINE(misc-const-correctness): it changes in the packed instantiations.
  Selection selection = given;  // The writes cannot alias it.
  if constexpr (kPackedBytes != 0) {
    selection.from.row = selection.to.row = kPackedBytes;
    selection.id_stride = selection.inner = 1;
    selection.element_bytes = kPackedBytes;
  }
  const uint64_t plain = plain_ids(problem.rule, selection.rows);
  const int64_t num_ids = selection.num_ids;
  int64_t position = range.begin % num_ids;
  int64_t left = range.end - range.begin + position;
  for (int64_t layer = range.begin / num_ids; left > 0; ++layer, left -= num_ids, position = 0) {
    const std::byte* input = selection.input + (layer * selection.from.outer);
    std::byte* output = selection.output + (layer * selection.to.outer);
    const int64_t end = smaller(left, num_ids);
    position = move_plain_rows(selection, ids, plain, input, output, {position, end}, move);
    for (; position < end; ++position) {
      const uint32_t row = problem.rule.row_of(ids[position * selection.id_stride], selection.rows);
      std::byte* to = output + (position * selection.to.row);
      if (is_row(row)) {
        move(input + (row * selection.from.row), to);
      } else {
        zero_row(problem, given, to);
      }
    }
  }
}

// Single numbers, as along a tensor's last dimension, where the strides' arithmetic would cost more
// than the copy. Returns false for any other selection.
template <int64_t kBytes = 8>
bool move_packed(const GatherProblem& problem, const Selection& selection, Range range) {
  if (selection.element_bytes != kBytes) {
    if constexpr (kBytes > 1) return move_packed<kBytes / 2>(problem, selection, range);
    return false;
  }
  if (selection.inner != 1 || selection.from.row != kBytes || selection.to.row != kBytes ||
      selection.id_stride != 1) {
    return false;
  }
  visit_ids(selection.ids, [&](const auto* ids) {
    move_rows<kBytes>(problem, selection, ids, range, FixedCopy<kBytes>{});
  });
  return true;
}

void select_range(const GatherProblem& problem, const Selection& selection, Range range) {
  if (!problem.conversion && move_packed(problem, selection, range)) return;
  const int64_t bytes = selection.element_bytes;
  const auto move_with = [&](auto move) {
    visit_ids(selection.ids,
              [&](const auto* ids) { move_rows(problem, selection, ids, range, move); });
  };
  if (problem.conversion) {
    move_with([convert = row_converter(problem.conversion->from, problem.conversion->to),
               dim = static_cast<int32_t>(selection.inner), scale = problem.conversion->scale](
                  const std::byte* from, std::byte* to) { convert(from, to, dim, scale); });
  } else if (selection.from.inner == bytes && selection.to.inner == bytes) {
    visit_copy(selection.inner * bytes, move_with);
  } else {
    move_with(StridedCopy{selection.inner, bytes, selection.from.inner, selection.to.inner});
  }
}

// A selection's output rows, each cut into slices if there are too few to share.
class Work {
 public:
  Work(const Selection& selection, int64_t start)
      : selection_(selection),
        start_(start),
        rows_(selection.inner == 0 ? 0 : selection.outer * selection.num_ids) {
    if (rows_ == 0) return;
    const int64_t row_bytes = selection.inner * selection.element_bytes;
    slices_ = smaller<int64_t>(count_tasks(row_bytes, kLeastCostPerTask),
                               ceil_div<int64_t>(kMostTasks, rows_));
    cost_each_ += row_bytes / slices_;
  }

  // The cost of this selection and all earlier ones.
  [[nodiscard]] int64_t end() const { return start_ + (slices_ * rows_ * cost_each_); }
  [[nodiscard]] int64_t start() const { return start_; }

  // Does the part that begins within `costs`.
  void run(const GatherProblem& problem, Range costs) const {
    const Range items{items_before(costs.begin), items_before(costs.end)};
    if (items.begin == items.end) return;
    const auto slices = static_cast<int>(slices_);
    for (auto index = static_cast<int>(items.begin / rows_); index * rows_ < items.end; ++index) {
      const int64_t first = share_start(selection_.inner, slices, index);
      Selection slice = selection_;
      slice.inner = share_start(selection_.inner, slices, index + 1) - first;
      slice.input += first * slice.from.inner;
      slice.output += first * slice.to.inner;
      select_range(problem, slice,
                   {larger<int64_t>(items.begin - (index * rows_), 0),
                    smaller(items.end - (index * rows_), rows_)});
    }
  }

 private:
  [[nodiscard]] int64_t items_before(int64_t cost) const {
    return ceil_div(std::clamp(cost, start_, end()) - start_, cost_each_);
  }

  const Selection& selection_;
  int64_t start_;
  int64_t rows_;
  int64_t slices_ = 1;
  int64_t cost_each_ = kCostOfRow;
};

}  // namespace

void select_rows(const Threads& threads, const GatherProblem& problem) {
  std::vector<Work> works;
  works.reserve(problem.count);
  int64_t cost = 0;
  for (int64_t member = 0; member < problem.count; ++member) {
    if (problem.rule.strays != IdRule::Strays::kAll) check_ids(threads, problem, member);
    cost = works.emplace_back(problem.selections[member], cost).end();
  }
  log_line("cpu gather: ", problem.count, " selections, ", count_tasks(cost, kLeastCostPerTask),
           " tasks");
  threads.share(cost, kLeastCostPerTask, [&](Range share) {
    auto work = std::partition_point(works.begin(), works.end(),
                                     [&](const Work& some) { return some.end() <= share.begin; });
    for (; work != works.end() && work->start() < share.end; ++work) work->run(problem, share);
  });
}

}  // namespace rowpool::cpu

#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "rowpool/rowpool.h"

namespace rowpool::cpu {

struct Range {
  int64_t begin;
  int64_t end;
};

// A job's tasks depend on its size alone, so the number of threads cannot change a result.
constexpr int kMostTasks = 256;

// Tasks of at least `least_items` each, so that a small job stays on the calling thread. Each
// starts with nothing prefetched, so past the first sixteen they grow in size as well as in number.
constexpr int count_tasks(int64_t items, int64_t least_items) {
  constexpr int kStep = 16;
  const int64_t most = items / least_items;
  if (most < kStep) return static_cast<int>(std::max<int64_t>(most, 1));
  int steps = 1;
  while (steps < kMostTasks / kStep && int64_t{steps + 1} * (steps + 1) * kStep <= most) ++steps;
  return steps * kStep;
}

// The rows of `dim` elements that repay waking a thread: some tens of microseconds of work.
constexpr int64_t least_rows_per_task(int32_t dim) {
  return std::clamp(int64_t{1 << 17} / dim, int64_t{32}, int64_t{2048});
}

// Where `task` starts, when `tasks` share the items evenly.
constexpr int64_t share_start(int64_t items, int tasks, int task) { return items * task / tasks; }

// The caller's thread pool, or OpenMP's.
class Threads {
 public:
  Threads(rowpool_parallel_for parallel_for, void* pool)
      : parallel_for_(parallel_for), pool_(pool) {}

  // Calls task(index) for each index below `count`, which is at most kMostTasks. A task must not
  // throw.
  template <class Task>
  void run(int count, const Task& task) const {
    if (count == 1) {
      task(0);
      return;
    }
    // A worker starts at its own task and goes on from there, so a thread keeps to its own part of
    // the memory. Then it takes what is left from the end, which balances even a fixed schedule.
    std::array<std::atomic<bool>, kMostTasks> taken{};
    std::atomic<bool> all_taken{false};
    const auto try_to_run = [&](int index) {
      if (taken[index].load(std::memory_order_relaxed) || taken[index].exchange(true)) return false;
      task(index);
      return true;
    };
    auto drain = [&](int index) noexcept {
      if (all_taken) return;
      while (index < count && try_to_run(index)) ++index;
      for (index = count; index > 0; --index) try_to_run(index - 1);
      all_taken = true;
    };
    run_workers(
        count,
        [](void* data, int64_t worker) {
          (*static_cast<decltype(drain)*>(data))(static_cast<int>(worker));
        },
        &drain);
  }

  // Calls task(Range) on equal shares of the items.
  template <class Task>
  void share(int64_t items, int64_t least_items, const Task& task) const {
    const int tasks = count_tasks(items, least_items);
    run(tasks, [&](int index) {
      task(Range{share_start(items, tasks, index), share_start(items, tasks, index + 1)});
    });
  }

 private:
  void run_workers(int count, void (*work)(void* data, int64_t worker), void* data) const;

  rowpool_parallel_for parallel_for_;
  void* pool_;
};

}  // namespace rowpool::cpu

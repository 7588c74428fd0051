#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "core/arena.h"
#include "core/arithmetic.h"
#include "cpu/prefetch.h"
#include "cpu/threads.h"

namespace rowpool::cpu {

// From `least` to `greatest`, both included.
struct Keys {
  uint32_t least;
  uint32_t greatest;
};

// A stable radix sort of structs by their 32-bit `key`.
template <class Item>
class KeySort {
 public:
  KeySort(Arena& arena, int64_t capacity)
      : spare_(arena.take<Item>(capacity)),
        counters_(arena.take<int32_t>(tasks_for(capacity) * (int64_t{1} << digit_bits(capacity)))) {
  }

  // Sorts a part of the items, on several threads if it is long.
  void sort(const Threads& threads, Item* items, Range part, Keys keys) const {
    sort_in_tasks(threads, tasks_for(part.end - part.begin), counters_, items, part, keys);
  }

  // The same on the calling thread. Other threads may sort other parts meanwhile.
  void sort_alone(const Threads& threads, Item* items, Range part, Keys keys) const {
    std::array<int32_t, 1 << kMostDigitBits> counters;
    sort_in_tasks(threads, 1, counters.data(), items, part, keys);
  }

 private:
  static constexpr int kMostDigitBits = 11;  // More counters would not fit the first-level cache.

  struct Digit {
    uint32_t least_key;
    int shift;
    uint32_t values;

    [[nodiscard]] uint32_t of(uint32_t key) const {
      return ((key - least_key) >> shift) & (values - 1);
    }
  };

  static int tasks_for(int64_t count) {
    // The calling thread sums every task's counters, so there are few of them.
    return std::min(count_tasks(count, 1 << 14), 64);
  }

  // No more counters than items.
  static int digit_bits(int64_t count) { return std::clamp(ceil_log2(count), 4, kMostDigitBits); }

  void sort_in_tasks(const Threads& threads, int tasks, int32_t* counters, Item* items, Range part,
                     Keys keys) const {
    const int64_t count = part.end - part.begin;
    if (count < 2) return;
    const int key_bits = std::max(1, ceil_log2(int64_t{keys.greatest} - keys.least + 1));
    const int passes = ceil_div(key_bits, digit_bits(count));
    const int bits = ceil_div(key_bits, passes);
    Item* from = items + part.begin;
    Item* to = spare_ + part.begin;
    for (int pass = 0; pass < passes; ++pass) {
      distribute(threads, tasks, counters, from, to, count, {keys.least, pass * bits, 1U << bits});
      std::swap(from, to);
    }
    if (passes % 2 == 0) return;
    threads.run(tasks, [&](int task) {
      const int64_t first = share_start(count, tasks, task);
      std::copy(from + first, from + share_start(count, tasks, task + 1), to + first);
    });
  }

  static void distribute(const Threads& threads, int tasks, int32_t* counters, const Item* from,
                         Item* to, int64_t count, Digit digit) {
    const int64_t values = digit.values;
    const auto for_each_item = [&](int task, auto visit) {
      const Digit mine = digit;  // The writes cannot alias it.
      int32_t* own = counters + (task * values);
      const Item* end = from + share_start(count, tasks, task + 1);
      for (const Item* item = from + share_start(count, tasks, task); item != end; ++item) {
        visit(*item, own[mine.of(item->key)]);
      }
    };
    threads.run(tasks, [&](int task) {
      std::fill_n(counters + (task * values), values, 0);
      for_each_item(task, [](const Item& /*item*/, int32_t& counter) { ++counter; });
    });
    int32_t start = 0;
    for (int64_t value = 0; value < values; ++value) {
      for (int task = 0; task < tasks; ++task) {
        start += std::exchange(counters[(task * values) + value], start);
      }
    }
    threads.run(tasks, [&](int task) {
      for_each_item(task, [to](const Item& item, int32_t& next) {
        Item* place = to + next++;
        *place = item;
        // The processor follows far fewer streams than there are digits.
        prefetch_at(place, kLineBytes);
      });
    });
  }

  Item* spare_;
  int32_t* counters_;
};

}  // namespace rowpool::cpu

#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/arena.h"
#include "core/arithmetic.h"
#include "cpu/threads.h"

namespace rowpool::cpu {

// A stable, threaded radix sort of structs by their 32-bit `key`.
template <class Item>
class KeySort {
 public:
  KeySort(Arena& arena, int64_t capacity)
      : spare_(arena.take<Item>(capacity)),
        counters_(arena.take<int32_t>(tasks_for(capacity) * (int64_t{1} << digit_bits(capacity)))) {
  }

  // Where to put the items that sort() is to bring into `result`.
  [[nodiscard]] Item* input_for(int64_t count, uint32_t largest_key, Item* result) const {
    return passes_for(count, largest_key) % 2 == 0 ? result : spare_;
  }

  // No key is above `largest_key`.
  void sort(const Threads& threads, int64_t count, uint32_t largest_key, Item* result) const {
    const int passes = passes_for(count, largest_key);
    const int bits = ceil_div(key_bits(largest_key), passes);
    Item* from = input_for(count, largest_key, result);
    Item* to = from == result ? spare_ : result;
    for (int pass = 0; pass < passes; ++pass) {
      distribute(threads, from, to, count, pass * bits, 1 << bits);
      std::swap(from, to);
    }
  }

 private:
  static int tasks_for(int64_t count) {
    // The calling thread sums every task's counters, so there are few of them.
    return std::min(count_tasks(count, 1 << 14), 64);
  }

  // No more counters than items, and no more than fit the first-level cache.
  static int digit_bits(int64_t count) { return std::clamp(ceil_log2(count), 4, 11); }

  static int key_bits(uint32_t largest_key) {
    return std::max(1, ceil_log2(int64_t{largest_key} + 1));
  }

  static int passes_for(int64_t count, uint32_t largest_key) {
    return ceil_div(key_bits(largest_key), digit_bits(count));
  }

  void distribute(const Threads& threads, const Item* from, Item* to, int64_t count, int shift,
                  int64_t digits) const {
    const int tasks = tasks_for(count);
    const auto for_each_item = [&](int task, auto visit) {
      int32_t* counters = counters_ + (task * digits);
      const Item* end = from + share_start(count, tasks, task + 1);
      const auto digit = [shift, mask = digits - 1](uint32_t key) { return (key >> shift) & mask; };
      for (const Item* item = from + share_start(count, tasks, task); item != end; ++item) {
        visit(*item, counters[digit(item->key)]);
      }
    };
    threads.run(tasks, [&](int task) {
      std::fill_n(counters_ + (task * digits), digits, 0);
      for_each_item(task, [](const Item& /*item*/, int32_t& counter) { ++counter; });
    });
    int32_t start = 0;
    for (int64_t digit = 0; digit < digits; ++digit) {
      for (int task = 0; task < tasks; ++task) {
        start += std::exchange(counters_[(task * digits) + digit], start);
      }
    }
    threads.run(tasks, [&](int task) {
      for_each_item(task, [to](const Item& item, int32_t& next) { to[next++] = item; });
    });
  }

  Item* spare_;
  int32_t* counters_;
};

}  // namespace rowpool::cpu

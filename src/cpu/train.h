#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arena.h"
#include "core/arithmetic.h"
#include "cpu/threads.h"
#include "ops/tables.h"

namespace rowpool::cpu {

// One addend of the gradient of the row that has `key`.
struct Term {
  uint32_t key;
  float weight;
  const std::byte* gradient;
};

// Tasks take equal numbers of terms, so a much-used row is summed by several. Each has two sums:
// its part of a row that an earlier task began, and the latest row that it began itself.
class TaskSums {
 public:
  TaskSums(Arena& arena, const TableLayout& layout, int64_t most_terms)
      : stride_(round_up<int64_t>(layout.widest_dim, kFloatsPerLine)),
        sums_(arena.take<float>(2 * stride_ * tasks_for(layout, most_terms))) {}

  static int tasks_for(const TableLayout& layout, int64_t terms) {
    return count_tasks(terms, least_rows_per_task(layout.widest_dim));
  }

  [[nodiscard]] float* continued(int task) const { return sums_ + (2 * stride_ * task); }
  [[nodiscard]] float* begun(int task) const { return continued(task) + stride_; }

 private:
  static constexpr int64_t kFloatsPerLine = 32;

  int64_t stride_;
  float* sums_;
};

struct Training {
  const TableLayout& layout;
  const UpdateProblem& problem;
  const Term* terms;  // In order of key.
  int64_t num_terms;
  TaskSums sums;
};

// Sums each row's terms, and applies the optimizer to the row once.
void train_rows(const Threads& threads, const Training& training);

}  // namespace rowpool::cpu

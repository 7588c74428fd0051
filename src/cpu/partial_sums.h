#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "cpu/bags.h"
#include "ops/tables.h"

namespace rowpool::cpu {

// The sums of the bags that several tasks pool. A task may have the last part of one such bag, and
// the first of another.
class PartialSums {
 public:
  PartialSums(const TableLayout& layout, const Batch& batch, const BagSplit& split);

  [[nodiscard]] std::byte* of(int task, BagPart part) const {
    const int cut = part == BagPart::kFirst ? task + 1 : task;
    const int64_t each = (ends_[cut] - ends_[cut - 1]) / 2;
    return sums_.get() + ends_[cut - 1] + (part == BagPart::kFirst ? 0 : each);
  }

  // Adds each bag's parts in order, and writes its result. The batch must be sound.
  void finish(const TableLayout& layout, const ForwardProblem& problem,
              const BagSplit& split) const;

 private:
  template <class Scalar>
  void finish_bag(const TableLayout& layout, const ForwardProblem& problem, const BagSplit& split,
                  int first_task) const;

  // Of the two sums beside the cut at each task's start, if it is in a bag.
  std::array<int64_t, kMostTasks> ends_;
  std::unique_ptr<std::byte[]> sums_;  // Null if no bag is cut.
};

}  // namespace rowpool::cpu

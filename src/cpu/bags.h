#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "cpu/threads.h"
#include "ops/tables.h"

// Shares a batch among tasks.
namespace rowpool::cpu {

// What a span has of a bag that is pooled by several tasks.
enum class BagPart : uint8_t { kNone, kFirst, kLater };

// One task's part of one feature or block. Neighbouring parts may both hold a bag, but never an id.
struct BagSpan {
  int task;
  BagPlace place;  // Of the first bag.
  int32_t first_bag;
  int32_t end_bag;
  Range ids;                      // Inside the buffer, whatever the offsets.
  BagPart part = BagPart::kNone;  // With one, it has no other bag.

  // The positions of a sound bag that belong to this part.
  [[nodiscard]] Range clip(Range bag) const {
    return {std::max(bag.begin, ids.begin), std::min(bag.end, ids.end)};
  }
};

inline const Table& table_of(const TableLayout& layout, const BagPlace& place) {
  return layout.tables[layout.features[place.feature].table];
}

// The bag after the last of its feature or block.
inline int64_t end_of_block(const Batch& batch, const BagPlace& place) {
  return batch.has_blocks() ? batch.blocks.first_bags[place.block + 1]
                            : int64_t{place.block + 1} * batch.batch_size;
}

// The part of a pooled output, or of its gradient, from a bag to the end of its feature or block.
template <class Byte>
Matrix<Byte> results_of(const TableLayout& layout, const Batch& batch, const BagPlace& place,
                        const Matrix<Byte>& whole) {
  const int32_t dim = table_of(layout, place).dim;
  const int64_t first =
      batch.result_offset(place, layout.features[place.feature], dim, whole.stride);
  return {whole.data + (first * element_bytes(whole.type)), batch.has_blocks() ? dim : whole.stride,
          whole.type};
}

// kInLongBags cuts a bag only after a multiple of 1,024 ids, and gives each part a span of its own.
enum class Cuts : uint8_t { kBetweenBags, kInLongBags, kAnywhere };

// Cuts a batch into tasks. Its blocks must be sound. Even if the offsets are bad, every bag goes to
// some task, which then notices.
class BagSplit {
 public:
  // With equal numbers of ids and bags.
  BagSplit(const Batch& batch, int64_t least_ids_per_task, Cuts cuts);
  // With equal numbers of bytes to read and write.
  BagSplit(const TableLayout& layout, const Batch& batch, Cuts cuts);

  // Of the latter, for any ids and offsets.
  static int most_tasks(const TableLayout& layout, const Batch& batch, Cuts cuts);

  [[nodiscard]] int tasks() const { return tasks_; }
  [[nodiscard]] int32_t ids_in_use() const { return starts_[tasks_].position; }
  [[nodiscard]] int32_t first_bag_of(int task) const { return starts_[task].bag; }
  // Whether an earlier task pools a part of that bag. `task` may be one past the last.
  [[nodiscard]] bool continues_bag(int task) const { return starts_[task].continues_bag; }

  // Calls visit(BagSpan), which returns false at a fault, on the whole batch. Returns whether the
  // batch is free of faults.
  template <class Visitor>
  [[nodiscard]] bool run(const Threads& threads, const Visitor& visit) const {
    if (batch_.num_bags == 0) return batch_.offset(0) == 0;
    std::atomic<bool> sound{true};
    threads.run(tasks_, [&](int task) {
      for (BagSpan span = span_from(task, starts_[task].bag); span.first_bag < span.end_bag;
           span = span_from(task, span.end_bag)) {
        if (visit(span)) continue;
        sound = false;
        return;
      }
    });
    return sound;
  }

 private:
  struct Start {
    int32_t bag;
    int32_t position;
    bool continues_bag;
  };

  BagSplit(const Batch& batch, Cuts cuts);
  // The ids and bags before `bag`.
  [[nodiscard]] int64_t items_before(int32_t bag) const;
  // Starts a task after about so many items, unless the last one would then be empty.
  void cut_after(int64_t items);

  // From `bag` to the end of its feature or block, or of the task.
  [[nodiscard]] BagSpan span_from(int task, int32_t bag) const;

  const Batch& batch_;
  Cuts cuts_;
  int tasks_ = 1;
  std::array<Start, kMostTasks + 1> starts_;  // Then where the last task ends.
};

// Bad offsets give counts of 0.
void count_padding_ids(const Threads& threads, const Batch& batch, uint32_t* counts);

}  // namespace rowpool::cpu

#pragma once

#include <mutex>
#include <optional>

#include "core/fault.h"
#include "ops/tables.h"

// On the CPU a fault is an error of its call, which names the first whatever the threads.
namespace rowpool::cpu {

// Of those that the tasks find, the one at the least position.
class FirstFault {
 public:
  void add(const Fault& fault);
  // Once the tasks have finished.
  void throw_if_any(rowpool_status status = ROWPOOL_BAD_INDEX) const;

 private:
  std::mutex mutex_;
  std::optional<Fault> first_;
};

// Throws at the first bad block.
void check_blocks(const TableLayout& layout, const Batch& batch, rowpool_operator op);

// Throws the first fault of a batch in which a task saw one.
[[noreturn]] void throw_first_fault(const TableLayout& layout, const Batch& batch,
                                    rowpool_operator op);

}  // namespace rowpool::cpu

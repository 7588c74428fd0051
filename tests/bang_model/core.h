#pragma once

#include <cstddef>
#include <functional>
#include <stdexcept>

#include "cnrt.h"
#include "watch.h"

// One core of the model. Only one runs at a time.
namespace bang_model {

// The MLU590's, and what its compiler leaves to a kernel.
constexpr size_t kNramBytes = size_t{512} << 10;
constexpr size_t kUsableNramBytes = size_t{384} << 10;

class BrokenRule : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

struct Task {
  int id;
  int count;
  bool is_memory_core;
};

// Throws BrokenRule.
Work run_task(const Task& task, Nram nram, const std::function<void()>& kernel);

}  // namespace bang_model

#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/bags.h"
#include "cpu/threads.h"
#include "ops/tables.h"

// Where a forward's results go.
namespace rowpool::cpu {

// One span's part of the output. A row is a bag's rank in the span, or without pooling an id's
// position. An int8 result is first written as floats to the workspace.
class Results {
 public:
  Results(const TableLayout& layout, const ForwardProblem& problem, const BagSpan& span);

  // Room for one result, in cache lines that no other task writes. A plan's workspace may follow.
  static int64_t int8_workspace_per_task(const TableLayout& layout) {
    return round_up<int64_t>(layout.widest_dim * int64_t{sizeof(float)}, 16) + 128;
  }

  // Where to write a result before it is finished.
  [[nodiscard]] std::byte* place(int64_t row) const { return first_place_ + (row * place_stride_); }

  void finish(int64_t row) const {
    if (place_stride_ == 0) quantize(row);
  }

 private:
  // Cold, so that the callers' loops are laid out for floats.
  [[gnu::cold]] void quantize(int64_t row) const;

  std::byte* first_place_;
  int64_t place_stride_ = 0;
  std::byte* first_int8_ = nullptr;
  int64_t int8_stride_ = 0;
  int32_t dim_;
};

// Of an output of any type.
std::byte* output_row(const ForwardProblem& problem, int64_t row);

// Of an unpooled output.
void zero_rows(const TableLayout& layout, const Threads& threads, const ForwardProblem& problem,
               Range rows);

}  // namespace rowpool::cpu

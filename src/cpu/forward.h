#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/threads.h"
#include "ops/tables.h"

namespace rowpool::cpu {

// An int8 output gives each task room for one result, in cache lines that no other task writes.
inline int64_t bytes_per_task(const TableLayout& layout) {
  return (layout.widest_dim * int64_t{sizeof(float)}) + 128;
}

size_t look_up_workspace_bytes(const TableLayout& layout, const Batch& batch, bool int8_output);

void look_up(const TableLayout& layout, const Threads& threads, const ForwardProblem& problem);

// See TableKernels::dequantize.
void look_up_every_row(const TableLayout& layout, const Threads& threads, const std::byte* storage,
                       const Matrix<std::byte>& output);

}  // namespace rowpool::cpu

#pragma once

#include <cstddef>

#include "cpu/threads.h"
#include "ops/tables.h"

namespace rowpool::cpu {

size_t look_up_workspace_bytes(const TableLayout& layout, const Batch& batch, bool int8_output);

void look_up(const TableLayout& layout, const Threads& threads, const ForwardProblem& problem);

// See TableKernels::dequantize.
void look_up_every_row(const TableLayout& layout, const Threads& threads, const std::byte* storage,
                       const Matrix<std::byte>& output);

}  // namespace rowpool::cpu

#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/threads.h"
#include "ops/tables.h"

namespace rowpool::cpu {

// Stores all the rows, or throws and stores none.
void quantize_rows(const Table& table, const Threads& threads, const QuantizeProblem& problem);

// Writes one result of an int8 output.
void quantize_result(const float* values, int32_t dim, std::byte* row);

}  // namespace rowpool::cpu

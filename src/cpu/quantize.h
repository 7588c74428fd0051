#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/threads.h"
#include "ops/tables.h"

namespace rowpool::cpu {

// Some rows of the values, and the table's rows that they become.
struct Moves {
  static constexpr int kMost = 16;

  std::array<int64_t, kMost> positions;
  std::array<uint32_t, kMost> rows;
  int count = 0;

  void add(int64_t position, uint32_t row) {
    positions[count] = position;
    rows[count++] = row;
  }
};

// Stores all the rows, or throws and stores none.
void quantize_rows(const Table& table, const Threads& threads, const QuantizeProblem& problem);

// Writes one result of an int8 output.
void quantize_result(const float* values, int32_t dim, std::byte* row);

}  // namespace rowpool::cpu

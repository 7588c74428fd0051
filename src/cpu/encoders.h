#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/threads.h"
#include "ops/tables.h"

// The vector code that stores rows in any format.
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

// Whether these rows' values are all so small that any format can store them.
bool are_modest(const Table& table, const QuantizeProblem& problem, Range positions);

// 0 if the row can be stored.
rowpool_fault_kind check_row(const Table& table, const QuantizeProblem& problem, int64_t position);

void store_rows(const Table& table, const QuantizeProblem& problem, const Moves& moves);

// Writes one result of an int8 output.
void store_result(const float* values, int32_t dim, std::byte* row);

}  // namespace rowpool::cpu

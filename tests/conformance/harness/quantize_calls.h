#pragma once

#include <array>
#include <optional>

#include "conformance/harness/calls.h"

namespace conformance {

// What rowpool_quantize is given, as the tests state it.
struct NewRows {
  Values values;  // Row after row, without gaps. The device gets them rounded to `dtype`.
  std::optional<Integers> ids = {};
  rowpool_dtype dtype = ROWPOOL_FLOAT32;
  // Of elements that share a place, the device gets the last.
  std::optional<std::array<int64_t, 2>> strides = {};
  rowpool_recipe recipe = ROWPOOL_RECIPE_DEFAULT;
};

// New rows for one table on a device. They lie as the tables' layout says matrices and ids do.
struct Quantization : Pinned {
  Quantization(const Tables& tables, int64_t table, const NewRows& rows);

  // Puts other values and ids of the same sizes in the same buffers.
  void load(const NewRows& rows) const;
  // As the device holds them.
  [[nodiscard]] Values read_values() const;

  [[nodiscard]] rowpool_status run() const;

  const Tables& tables;
  int64_t count, dim;
  std::array<int64_t, 2> strides;
  Buffer values, ids, workspace;
  rowpool_quantize_args args;

 private:
  [[nodiscard]] int64_t place_of(int64_t element) const;
};

rowpool_status dequantize(const Tables& tables, int64_t table, const Matrix& output);

// Runs rowpool_quantize, and checks its faults and every byte of the storage.
void check_quantize(const Tables& tables, int64_t table, const NewRows& rows);

// Runs rowpool_dequantize on each table, into an output as the tables' layout says.
void check_dequantize(const Tables& tables);

}  // namespace conformance

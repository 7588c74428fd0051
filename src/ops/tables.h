#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/fault.h"
#include "core/types.h"
#include "rowpool/rowpool.h"

// The table-batched operators' problems, as plain structs that back ends can trust.
namespace rowpool {

class FaultRecord;

struct Table {
  int64_t storage_offset;  // In bytes.
  uint32_t rows;
  // The rows of all earlier tables. With a row's id it makes the row's key, which is unique over
  // all the tables and indexes the optimizer's state.
  uint32_t first_key;
  int32_t dim;
  FloatType type;

  [[nodiscard]] ROWPOOL_HOST_DEVICE int32_t row_bytes() const { return dim * element_bytes(type); }

  [[nodiscard]] ROWPOOL_HOST_DEVICE int64_t row_offset(uint32_t row) const {
    return storage_offset + (int64_t{row} * row_bytes());
  }
};

struct Feature {
  int32_t table;
  int32_t first_column;  // In the output and its gradient; 0 without pooling.
};

struct TableLayout {
  std::vector<Table> tables;
  std::vector<Feature> features;
  Pooling pooling;
  uint32_t total_rows;
  int32_t widest_dim;
  int32_t output_columns;
  int64_t storage_bytes;
  int32_t storage_alignment;  // The largest element's bytes.
};

struct Batch {
  IndexArray ids;
  IndexArray offsets;
  const float* weights;  // Or null.
  int32_t num_ids;       // The buffer's length. The last offset says how many are in use.
  int32_t batch_size;
  int32_t num_bags;  // Features times batch_size.

  // Whether the bag from `begin` to `end` may be read. The ids' values are a separate matter.
  [[nodiscard]] ROWPOOL_HOST_DEVICE bool is_sound(int32_t bag, int64_t begin, int64_t end) const {
    // Unsigned, so that a negative offset is too large.
    return static_cast<uint64_t>(begin) <= static_cast<uint64_t>(end) &&
           static_cast<uint64_t>(end) <= static_cast<uint32_t>(num_ids) && (bag != 0 || begin == 0);
  }

  // Which of an unsound bag's two offsets to blame.
  [[nodiscard]] ROWPOOL_HOST_DEVICE Fault offset_fault(rowpool_operator op, int32_t table,
                                                       int32_t bag) const {
    const int64_t begin = offsets[bag];
    const int32_t position = is_sound(bag, begin, begin) ? bag + 1 : bag;
    return {op, ROWPOOL_FAULT_OFFSET, table, position, offsets[position], num_ids};
  }
};

// An output, or its gradient.
template <class Byte>
struct Matrix {
  Byte* data;
  int64_t stride;  // In elements.
  FloatType type;

  [[nodiscard]] ROWPOOL_HOST_DEVICE Byte* at(int64_t row, int32_t column) const {
    return data + (((row * stride) + column) * element_bytes(type));
  }
};

struct BatchBytes {
  size_t forward_workspace;
  size_t plan;
  size_t plan_workspace;
};

struct ForwardProblem {
  Batch batch;
  const std::byte* storage;
  Matrix<std::byte> output;
  void* workspace;
  FaultRecord* faults;  // Of the same device, or null.
};

struct PlanProblem {
  Batch batch;
  void* plan;
  void* workspace;
  FaultRecord* faults;  // Of the same device, or null.
};

struct UpdatePiece {
  Batch batch;
  const void* plan;
  Matrix<const std::byte> gradient;
};

struct UpdateProblem {
  std::vector<UpdatePiece> pieces;  // At least one.
  int32_t num_ids;                  // Over all the pieces.
  rowpool_optimizer optimizer;
  std::byte* storage;
  void* workspace;
};

}  // namespace rowpool

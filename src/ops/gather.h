#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/id_rule.h"
#include "core/types.h"
#include "rowpool/rowpool.h"

// The problem of index_select, and of an embedding without bags.
namespace rowpool {

class Device;
class FaultRecord;

// In bytes. Along an axis of one element, whatever a contiguous tensor would have.
struct Strides {
  int64_t outer;
  int64_t row;
  int64_t inner;
};

// output[o][k][i] = input[o][row_of(ids[k * id_stride])][i]. Any size may be 0.
struct Selection {
  const std::byte* input;
  std::byte* output;
  IndexArray ids;
  int64_t id_stride;  // In ids.
  int64_t outer;
  int64_t inner;  // In elements.
  uint32_t rows;
  int32_t num_ids;
  int32_t element_bytes;  // Of the input.
  Strides from;
  Strides to;
};

// Elements are decoded, scaled and rounded, rather than copied. They are then aligned, and
// adjacent within a row. If one type is float64, both are.
struct Conversion {
  FloatType from;
  FloatType to;
  double scale;
};

struct GatherProblem {
  const Selection* selections;
  int64_t count;  // At least 1, and just 1 with a conversion.
  IdRule rule;    // An id that names no row gives zeros.
  std::optional<Conversion> conversion;
  FaultRecord* faults;  // Of the same device, or null.
  rowpool_operator op;
};

// Checks the caller's array, and runs it.
void index_select(const Device& device, const rowpool_selection* selections, int64_t count,
                  FaultRecord* faults, void* stream);

}  // namespace rowpool

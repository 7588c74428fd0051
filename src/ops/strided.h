#pragma once

#include <array>
#include <cstdint>

#include "ops/arguments.h"

// Checks of tensors with free strides, which may interleave without overlapping.
namespace rowpool {

struct Axis {
  int64_t length;
  int64_t stride;  // In elements.
};

constexpr Axis kNoAxis{1, 0};

// Outermost first. A tensor of fewer axes ends in axes of one element.
using Axes = std::array<Axis, 4>;

// As the caller knows them.
struct TensorNames {
  const char* data;
  const char* strides;
};

constexpr TensorNames kInput{"input", "input_strides"};
constexpr TensorNames kOutput{"output", "output_strides"};

// Of a tensor whose first three axes have `strides`, or are contiguous if that is null. An axis of
// one element gets the stride that a contiguous tensor would have.
Axes check_axes(TensorNames names, const std::array<int64_t, 4>& lengths, const int64_t* strides);

struct StridedRegion {
  Region span;  // From the first element to the last.
  Axes axes;
  int64_t element_bytes;
};

StridedRegion check_strided(const char* name, const void* data, const Axes& axes,
                            int64_t element_bytes, size_t alignment);

// So that no two elements share a place.
void check_axes_nest(const StridedRegion& written, const char* strides_name);

void check_no_shared_bytes(const StridedRegion& written, const StridedRegion& other);

}  // namespace rowpool

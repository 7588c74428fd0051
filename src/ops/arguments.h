#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "core/coding.h"
#include "core/error.h"
#include "core/types.h"
#include "ops/sized_structs.h"

// Checks that every operator's arguments share. Each failure names the argument and its value.
namespace rowpool {

// Runs `check`. A failure's message then starts with `place`, such as an array's element.
template <class Check, class... Parts>
auto within(const Check& check, const Parts&... place) {
  try {
    return check();
  } catch (const Error& error) {
    fail(error.status(), place..., ": ", error.what());
  }
}

// Past any address space, and low enough that a sum of a few such sizes cannot overflow.
constexpr int64_t kMostElements = int64_t{1} << 56;

// Below `least` is invalid; above `most` is past a stated limit.
int64_t check_count(int64_t value, int64_t least, int64_t most, const char* name);

// The number of ids, bags or the like.
inline int32_t check_size(int64_t value, const char* name) {
  return static_cast<int32_t>(check_count(value, 0, ROWPOOL_MAX_COUNT, name));
}

// Any floating-point type but float64.
FloatType check_float_type(rowpool_dtype dtype, const char* name);
FloatType check_any_float_type(rowpool_dtype dtype, const char* name);
// Not set unless `dtype` is a quantized type.
Coding check_coding(rowpool_dtype dtype, rowpool_float8 float8);
IndexArray check_index_array(const void* data, rowpool_dtype dtype, const char* name);

// The bytes that a call touches through one pointer.
struct Region {
  const char* name;
  const void* data;
  size_t bytes;
};

// Unless `bytes` is 0, the pointer must be set and aligned.
Region check_region(const char* name, const void* data, size_t bytes, size_t alignment);

inline Region check_array(const char* name, const void* data, size_t count, size_t bytes_each) {
  return check_region(name, data, count * bytes_each, bytes_each);
}

inline Region check_indices(const char* name, IndexArray indices, size_t count) {
  return check_array(name, indices.data, count, indices.bytes_each());
}

// Also gives a stride of 0 its meaning.
Region check_matrix(const char* name, const void* data, int bytes_each, int64_t rows,
                    int64_t columns, int64_t& stride);

constexpr size_t kScratchAlignment = 16;

// As check_region, for a buffer whose size the caller states.
Region check_buffer(const char* name, const void* data, size_t given_bytes, size_t needed_bytes,
                    size_t alignment);

template <class Args>
Region check_workspace(const Args& args, size_t needed_bytes) {
  return check_buffer("workspace", args.workspace, args.workspace_bytes, needed_bytes,
                      kScratchAlignment);
}

inline bool are_apart(const Region& a, const Region& b) {
  const auto a_start = reinterpret_cast<uintptr_t>(a.data);
  const auto b_start = reinterpret_cast<uintptr_t>(b.data);
  return a.bytes == 0 || b.bytes == 0 ||
         (a_start <= b_start ? b_start - a_start >= a.bytes : a_start - b_start >= b.bytes);
}

[[noreturn]] void refuse_overlap(const Region& a, const Region& b);

// No written region may overlap another region.
void check_disjoint(std::initializer_list<Region> written, std::initializer_list<Region> read);

}  // namespace rowpool

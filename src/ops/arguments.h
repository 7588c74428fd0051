#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>

#include "core/coding.h"
#include "core/error.h"
#include "core/types.h"

// Checks that every operator's arguments share. Each failure names the argument and its value.
namespace rowpool {

template <class T>
T& deref(T* pointer, const char* name) {
  require(pointer != nullptr, name, " is NULL");
  return *pointer;
}

void check_struct_size(size_t size, size_t known_size, const char* name);

// A struct from a later header is fine as long as it leaves the fields that we lack at zero.
void check_unknown_fields(const std::byte* data, size_t size, size_t known_size, const char* name);

// A struct never ends in padding, where a later field would not change its size. It has a field
// `reserved` there, which counts as one that we lack.
template <class Struct, class = void>
constexpr size_t kKnownBytes = sizeof(Struct);
template <class Struct>
constexpr size_t kKnownBytes<Struct, std::void_t<decltype(Struct::reserved)>> =
    offsetof(Struct, reserved);

// Copies element `index` of a caller's array of structs that start with their size.
template <class Struct>
Struct read_struct(const Struct* array, const char* name, int64_t index = 0) {
  const size_t size = deref(array, name).size;
  check_struct_size(size, sizeof(Struct), name);
  const std::byte* element = reinterpret_cast<const std::byte*>(array) + (index * size);
  Struct copy;
  std::memcpy(&copy, element, sizeof(Struct));
  require(copy.size == size, name, '[', index, "].size is ", copy.size, ", not ", size);
  check_unknown_fields(element, size, kKnownBytes<Struct>, name);
  return copy;
}

// Fills a caller's struct that starts with its size. Fields that we lack become zero.
template <class Struct>
void write_struct(Struct* destination, const char* name, Struct value) {
  value.size = deref(destination, name).size;
  check_struct_size(value.size, sizeof(Struct), name);
  std::memset(destination, 0, value.size);
  *destination = value;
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

// Also gives a stride of 0 its meaning.
Region check_matrix(const char* name, const void* data, int bytes_each, int64_t rows,
                    int64_t columns, int64_t& stride);

constexpr size_t kScratchAlignment = 16;

// As check_region, for a buffer whose size the caller states.
Region check_buffer(const char* name, const void* data, size_t given_bytes, size_t needed_bytes,
                    size_t alignment);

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

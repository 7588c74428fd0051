#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/error.h"

// The caller's structs that start with their size. They may come from an earlier or a later header.
namespace rowpool {

template <class T>
T& deref(T* pointer, const char* name) {
  require(pointer != nullptr, name, " is NULL");
  return *pointer;
}

// In the release that brought the struct. When one grows, specialize this here with its old size.
template <class Struct>
inline constexpr size_t kFirstBytes = sizeof(Struct);

// A struct never ends in padding, where a later field would not change its size. It has a field
// `reserved` there, which counts as one that we lack.
template <class Struct, class = void>
inline constexpr size_t kKnownBytes = sizeof(Struct);
template <class Struct>
inline constexpr size_t kKnownBytes<Struct, std::void_t<decltype(Struct::reserved)>> =
    offsetof(Struct, reserved);

struct StructBytes {
  size_t first;
  size_t known;
  size_t whole;
};

template <class Struct>
inline constexpr StructBytes kBytesOf{kFirstBytes<Struct>, kKnownBytes<Struct>, sizeof(Struct)};

void read_sized(const void* array, int64_t index, const char* name, StructBytes bytes, void* copy);
void write_sized(void* destination, const char* name, StructBytes bytes, const void* value);

// Copies element `index` of an array. The fields that the caller lacks become zero, and those that
// we lack must be zero.
template <class Struct>
Struct read_struct(const Struct* array, const char* name, int64_t index = 0) {
  Struct copy{};
  read_sized(array, index, name, kBytesOf<Struct>, &copy);
  return copy;
}

// Fills the fields that the caller has, but its size. Those that we lack become zero.
template <class Struct>
void write_struct(Struct* destination, const char* name, const Struct& value) {
  write_sized(destination, name, kBytesOf<Struct>, &value);
}

}  // namespace rowpool

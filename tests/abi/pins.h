#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "ops/sized_structs.h"
#include "rowpool/rowpool.h"

// What a release promises, as checks that fail the build.

#define TYPE(name, ...) static_assert(std::is_same_v<name, __VA_ARGS__>)

#define FIXED_STRUCT(Struct, bytes) static_assert(sizeof(Struct) == (bytes))

// It may grow, as long as the library still takes this size.
#define SIZED_STRUCT(Struct, bytes)                      \
  FIELD(Struct, 0, size_t, size);                        \
  static_assert(rowpool::kFirstBytes<Struct> == (bytes), \
                "give " #Struct " its kFirstBytes in src/ops/sized_structs.h")

#define FIELD(Struct, offset, Type, field) \
  TYPE(decltype(Struct::field), Type);     \
  static_assert(offsetof(Struct, field) == (offset))

// Its address makes the linker look for the symbol.
#define FUNCTION(name, ...) \
  [[gnu::used]] static const std::add_pointer_t<__VA_ARGS__> kPinned_##name = name

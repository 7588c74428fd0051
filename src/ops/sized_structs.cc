#include "ops/sized_structs.h"

#include <algorithm>
#include <cstring>

namespace rowpool {
namespace {

// Far above any real struct; it stops an unset size from being used as a length.
constexpr size_t kMostStructBytes = 4096;

size_t check_struct_size(const void* data, const char* name, StructBytes bytes) {
  const size_t size = deref(static_cast<const size_t*>(data), name);
  require(size >= bytes.first && size <= kMostStructBytes && size % alignof(size_t) == 0, name,
          ".size is ", size, "; set it to the struct's sizeof, ", bytes.whole);
  return size;
}

}  // namespace

void read_sized(const void* array, int64_t index, const char* name, StructBytes bytes, void* copy) {
  const size_t size = check_struct_size(array, name, bytes);
  const std::byte* element = static_cast<const std::byte*>(array) + (index * size);
  const size_t shared = std::min(size, bytes.known);
  std::memcpy(copy, element, shared);
  const size_t own_size = *static_cast<const size_t*>(copy);
  require(own_size == size, name, '[', index, "].size is ", own_size, ", not ", size);
  if (std::any_of(element + shared, element + size,
                  [](std::byte at) { return at != std::byte{}; })) {
    fail(ROWPOOL_UNSUPPORTED, name, " (size ", size, ") sets a field that this version lacks");
  }
}

void write_sized(void* destination, const char* name, StructBytes bytes, const void* value) {
  const size_t size = check_struct_size(destination, name, bytes);
  std::memset(destination, 0, size);
  std::memcpy(destination, value, std::min(size, bytes.whole));
  *static_cast<size_t*>(destination) = size;
}

}  // namespace rowpool

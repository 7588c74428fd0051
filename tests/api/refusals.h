#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "conformance/harness/tester.h"

namespace conformance {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

inline testing::AssertionResult has_failed(rowpool_status status, rowpool_status expected,
                                           const std::string& words) {
  const std::string message = status == ROWPOOL_OK ? "" : rowpool_last_error();
  if (status == expected && message.rfind("rowpool_", 0) == 0 &&
      message.find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "status " << status << ", \"" << message << "\"; expected "
                                     << expected << " and \"" << words << '"';
}

// Sets a field for one call, and then restores it.
template <class Field, class Value, class Call>
rowpool_status with(Field& field, Value value, const Call& call) {
  const Field original = std::exchange(field, static_cast<Field>(value));
  const rowpool_status status = call();
  field = original;
  return status;
}

template <class Struct>
std::string lacks_field(const std::string& name, const Struct& given) {
  return text(name, " (size ", given.size, ") sets a field that this version lacks");
}

// A struct as a later header might declare it.
template <class Struct>
struct Grown {
  explicit Grown(const Struct& original) : known(original) { known.size = sizeof(Grown); }

  Struct known;
  int64_t added = 0;
};

}  // namespace conformance

// The message must name the function, and hold the words.
#define EXPECT_INVALID(call, ...) \
  EXPECT_TRUE(has_failed(call, ROWPOOL_INVALID_ARGUMENT, text(__VA_ARGS__)))
#define EXPECT_UNSUPPORTED(call, ...) \
  EXPECT_TRUE(has_failed(call, ROWPOOL_UNSUPPORTED, text(__VA_ARGS__)))

namespace conformance {

using Call = std::function<rowpool_status()>;

template <class T>
T* shifted(T* pointer, int bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(pointer) + bytes);
}

template <class T>
void expect_aligned(const std::string& name, T*& data, int alignment, const Call& call) {
  T* misaligned = shifted(data, alignment / 2);
  EXPECT_INVALID(with(data, misaligned, call), name, " is at ", misaligned,
                 "; it must be aligned to ", alignment);
}

// The rules for a pointer that the call needs.
template <class T>
void expect_array(const std::string& name, T*& data, int alignment, const Call& call) {
  EXPECT_INVALID(with(data, nullptr, call), name, " is NULL");
  expect_aligned(name, data, alignment, call);
}

// The rules for a buffer that is passed with its size. A back end may need none.
template <class T>
void expect_buffer(const std::string& name, T*& data, size_t& bytes, int alignment,
                   const Call& call) {
  if (bytes == 0) return;
  EXPECT_INVALID(with(bytes, bytes - 1, call), name, "_bytes is ", bytes - 1, "; this call needs ",
                 bytes);
  expect_array(name, data, alignment, call);
}

// Points a written buffer at each of the others.
template <class T>
void expect_apart(const std::string& name, T*& data,
                  const std::vector<std::pair<const char*, const Buffer*>>& others,
                  const Call& call) {
  for (const auto& [other, buffer] : others) {
    if (data == nullptr || buffer->size() == 0) continue;
    SCOPED_TRACE(text(name, " on ", other));
    // The message may name a neighbour that a long buffer also reaches.
    const rowpool_status status = with(data, buffer->template data<T>(), call);
    EXPECT_INVALID(status, " overlaps ");
    EXPECT_INVALID(status, name, " (");
  }
}

// The rules for every struct that the library reads. `call` takes a pointer to one.
template <class Struct, class Call>
void expect_struct_size(const std::string& name, const Struct& valid, const Call& call) {
  for (const size_t size : {size_t{0}, sizeof(Struct) - 1, size_t{1} << 40}) {
    Struct resized = valid;
    resized.size = size;
    EXPECT_INVALID(call(&resized), name, ".size is ", size);
  }
  Grown<Struct> grown(valid);
  EXPECT_EQ(call(&grown.known), ROWPOOL_OK) << rowpool_last_error();
  grown.added = 1;
  EXPECT_UNSUPPORTED(call(&grown.known), lacks_field(name, grown.known));
}

// The same, for one that the call needs.
template <class Struct, class Call>
void expect_sized_input(const std::string& name, const Struct& valid, const Call& call) {
  EXPECT_INVALID(call(nullptr), name, " is NULL");
  expect_struct_size(name, valid, call);
}

// Only RoPE's cache takes these types.
inline void expect_no_cache_types(const std::string& name, rowpool_dtype& dtype, const Call& call) {
  for (const rowpool_dtype type : {ROWPOOL_FLOAT8_E4M3, ROWPOOL_FLOAT8_E5M2}) {
    EXPECT_INVALID(with(dtype, type, call), name, " is ", type);
  }
}

// The rules for every struct that the library fills.
template <class Struct, class Call>
void expect_sized_output(const std::string& name, const Call& call) {
  EXPECT_INVALID(call(nullptr), name, " is NULL");
  // The last stands for a size that was never set, which must not be used as a length.
  std::vector<Struct> room(4096);
  for (const size_t size : {size_t{0}, sizeof(Struct) - 1, room.size() * sizeof(Struct)}) {
    room[0].size = size;
    EXPECT_INVALID(call(room.data()), name, ".size is ", size);
  }
  Grown<Struct> grown(Struct{});
  grown.added = 1;
  EXPECT_EQ(call(&grown.known), ROWPOOL_OK) << rowpool_last_error();
  EXPECT_EQ(grown.known.size, sizeof(grown));
  EXPECT_EQ(grown.added, 0);
}

}  // namespace conformance

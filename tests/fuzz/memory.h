#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <random>
#include <vector>

#include "fuzz/choices.h"

namespace fuzz {

using Integers = std::vector<int64_t>;
using Pointers = std::vector<const void*>;

// A size that arguments claim. Wild arguments cannot overflow it, and a small one is exact.
using Extent = long double;

int bytes_of(rowpool_dtype dtype);
Extent matrix_extent(Extent rows, Extent columns, int64_t stride);
// `strides` is null, or has one for each of the first three axes.
Extent strided_extent(const std::array<int64_t, 4>& shape, const int64_t* strides);

// The buffers of one input. Each ends where its arguments say, so that AddressSanitizer sees any
// overrun. One that would be too large is NULL, which the library must refuse if it needs it.
class Memory {
 public:
  explicit Memory(Choices& choices);

  // Whether so many of anything get a buffer.
  static bool affords(Extent count) { return count >= 0 && count <= 1 << 17; }

  // Numbers of any floating-point type, or quantized rows.
  void* values(Extent count, int bytes_each);
  // At times it lies inside other values or indices.
  void* output(Extent count, int bytes_each);
  // For a plan or a cache, whose contents the library trusts: nothing else lies in it.
  void* reserved(Extent bytes, int fill);

  // Mostly `needed`.
  size_t claim(Extent needed);

  template <class T>
  void claim_values(T*& data, size_t& bytes, Extent needed, int alignment) {
    bytes = claim(needed);
    data = static_cast<T*>(values(static_cast<Extent>(bytes) / alignment, alignment));
  }

  template <class Args>
  void claim_workspace(Args& args, Extent needed) {
    args.workspace_bytes = claim(needed);
    args.workspace = output(static_cast<Extent>(args.workspace_bytes) / 16, 16);
  }

  // Below `limit`, and often repeated.
  Integers ids(Extent count, int64_t limit);
  // From 0 to `last`, never falling.
  Integers offsets(Extent count, int64_t last);
  // At times some of them are spoiled.
  void* indices(const Integers& integers, rowpool_dtype dtype);
  // Changes some of the indices that `data` starts.
  void spoil(const void* data, rowpool_dtype dtype);

  // Null, or a tensor's axes in some order, with gaps. Those of an input may also be 0.
  const int64_t* strides(const std::array<int64_t, 4>& shape, bool is_input);

  // A host array.
  template <class T>
  T* host(const std::vector<T>& elements) {
    return static_cast<T*>(copy(elements.data(), elements.size() * sizeof(T)));
  }

  // A host array of structs, each as long as its `size` says.
  template <class Struct>
  Struct* structs(const std::vector<Struct>& elements) {
    return static_cast<Struct*>(copy_structs(elements.data(), elements.size(), sizeof(Struct)));
  }

  template <class Struct>
  Struct* one(const Struct& element) {
    return static_cast<Struct*>(copy_structs(&element, 1, sizeof(Struct)));
  }

  void remember_contents();
  // Since remember_contents(), in a buffer that none of the pointers leads into.
  [[nodiscard]] bool has_changed_outside(const Pointers& written) const;

 private:
  struct Buffer {
    std::vector<std::byte> bytes;
    std::vector<std::byte> remembered;
    size_t shift;
    bool is_shared;

    [[nodiscard]] bool holds(const void* pointer) const {
      return static_cast<size_t>(static_cast<const std::byte*>(pointer) - bytes.data()) <
             bytes.size();
    }
  };

  Buffer* allocate(Extent bytes, int alignment, bool is_shared);
  void* copy(const void* data, size_t bytes);
  void* copy_structs(const void* data, size_t count, size_t bytes_each);

  Choices& choices_;
  std::mt19937_64 random_;  // For bulk contents, which would use up the input.
  std::deque<Buffer> buffers_;
};

}  // namespace fuzz

#pragma once

#include "conformance/harness/calls.h"
#include "conformance/harness/rope_reference.h"

// Lays out a RopeProblem's tensors in a device's memory.
namespace conformance {

// A strided tensor in a buffer, which it may share. A buffer starts as the sentinel, unless it is
// huge: then it starts as zeros, and only the tensor's own elements are touched.
struct View {
  // These two take the elements in order, without gaps.
  void write(const Bytes& bytes) const;
  [[nodiscard]] Bytes read() const;

  [[nodiscard]] int64_t count() const { return shape[0] * shape[1] * shape[2] * shape[3]; }
  [[nodiscard]] void* data() const;
  [[nodiscard]] const int64_t* strides_or_null() const;

  rowpool_dtype dtype = ROWPOOL_FLOAT32;
  std::array<int64_t, 4> shape = {};
  std::array<int64_t, 3> strides = {};
  int64_t first = 0;
  Buffer buffer = {};
};

inline bool is_huge(size_t bytes) { return bytes > size_t{1} << 28; }

// Calls visit(its byte in the buffer, its byte without gaps, its length) for each head.
template <class Visit>
void for_each_head(const View& view, const Visit& visit) {
  const int64_t each = bytes_of(view.dtype);
  const auto [sequences, tokens, heads, dim] = view.shape;
  for (int64_t head = 0; dim > 0 && head < sequences * tokens * heads; ++head) {
    const int64_t at = view.first + (head / heads / tokens * view.strides[0]) +
                       (head / heads % tokens * view.strides[1]) + (head % heads * view.strides[2]);
    visit(at * each, head * dim * each, dim * each);
  }
}

void share_buffer(const Device& device, const std::vector<View*>& views,
                  const Placement& placement);

// Only views of one type are packed together. Empty ones get no buffer.
void place(const Device& device, std::vector<View>& views, const Placement& placement);

std::array<int64_t, 4> shape_of_positions(const RopeProblem& problem);

// The index of each position, in the memory that its values would have.
View index_view(const RopeProblem& problem);

}  // namespace conformance

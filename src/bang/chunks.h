#pragma once

#include <cstddef>
#include <cstdint>

#include "bang/row_summer.h"
#include "core/arena.h"

// A long bag, or the gradient of a hot row, would keep one core busy. So the terms are cut at fixed
// positions, and a launch beforehand shares out the chunks that lie within one sum.
namespace rowpool::bang {

struct ChunkSums {
  static constexpr int64_t kTerms = 256;

  float* sums = nullptr;  // Null if chunks are not used.
  int64_t stride = 0;

  ChunkSums() = default;
  ChunkSums(Arena& arena, int64_t num_terms, int32_t widest_dim)
      : sums(arena.take<float>(num_terms / kTerms * widest_dim)), stride(widest_dim) {
    if (num_terms < kTerms) sums = nullptr;
  }

  ROWPOOL_CORE static Range terms_of(int64_t chunk) {
    return {chunk * kTerms, (chunk + 1) * kTerms};
  }

  // In these two, add_terms(Range, Slice) gives the summer those terms, which are of `shape`.

  template <class TermAdder>
  ROWPOOL_CORE void write(RowSummer<SumWriter>& summer, int64_t chunk, int32_t dim, RowShape shape,
                          const TermAdder& add_terms) const {
    shape.result_type = FloatType::kFloat32;
    for_each_slice(dim, 1, [&](const Slice& slice) {
      shape.width = slice.width();
      summer.set_shape(shape);
      add_terms(terms_of(chunk), slice);
      summer.end_sum(sum_at(chunk) + slice.bytes_before(FloatType::kFloat32));
    });
  }

  // Adds `terms`, with a chunk's sum in place of each whole chunk.
  template <class Job, class TermAdder>
  ROWPOOL_CORE void add(RowSummer<Job>& summer, Range terms, const Slice& slice, RowShape shape,
                        const TermAdder& add_terms) const {
    shape.width = slice.width();
    summer.set_shape(shape);
    const Range chunks{ceil_div(terms.begin, kTerms), terms.end / kTerms};
    if (sums != nullptr && chunks.begin < chunks.end) {
      add_terms(Range{terms.begin, chunks.begin * kTerms}, slice);
      summer.set_shape({shape.width, FloatType::kFloat32, shape.result_type});
      for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
        summer.add(sum_at(chunk), slice);
      }
      summer.set_shape(shape);
      terms.begin = chunks.end * kTerms;
    }
    add_terms(terms, slice);
  }

 private:
  [[nodiscard]] ROWPOOL_CORE std::byte* sum_at(int64_t chunk) const {
    return reinterpret_cast<std::byte*>(sums + (chunk * stride));
  }
};

}  // namespace rowpool::bang

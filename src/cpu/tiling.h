#pragma once

#include <algorithm>
#include <cstdint>

#include "core/arithmetic.h"
#include "cpu/prefetch.h"
#include "ops/rope.h"

// How RoPE walks through its tokens. A tile is some tokens of one sequence, whose angles are
// decoded together.
namespace rowpool::cpu {

inline Token token_at(const TokenRules& rules, int64_t number) {
  const auto narrow = static_cast<uint32_t>(number);
  return {narrow, narrow / rules.length, narrow % rules.length};
}

// Whether to take a tile head by head, because a head's tokens lie closer than a token's heads.
inline bool is_head_major(const RopeTensor& tensor) {
  const HeadStrides& strides = tensor.output != nullptr ? tensor.to : tensor.from;
  return tensor.cache.data == nullptr && strides.head > strides.token;
}

// A task's scratch memory holds a row for one head, and then the angles of a tile.
struct Tiling {
  static constexpr int64_t kAlignment = 64;
  // Only heads of thousands of elements need more.
  static constexpr int64_t kUsualScratchBytes = 36 << 10;

  int64_t token_elements = 0;  // In all the tensors.
  int64_t row_bytes;
  int64_t angle_bytes;  // Of one token.
  int64_t tokens = 1;   // In a tile, at most.
  bool prefetches;

  explicit Tiling(const RopeProblem& problem) {
    const auto bytes_of = [&](int64_t numbers) {
      return round_up(larger<int64_t>(numbers, 1) * scalar_bytes(problem.type), kAlignment);
    };
    const int64_t pairs = problem.rules.angles.pairs;
    angle_bytes = bytes_of(pairs * (problem.rules.adjacent_pairs ? 4 : 2));
    row_bytes = bytes_of(2 * pairs);
    const RopeTensor* const end = problem.tensors + problem.num_tensors;
    for (const RopeTensor* tensor = problem.tensors; tensor != end; ++tensor) {
      row_bytes = larger(row_bytes, bytes_of(tensor->dim));
      token_elements += int64_t{tensor->heads} * tensor->dim;
    }
    if (std::any_of(problem.tensors, end, is_head_major)) {
      tokens = larger<int64_t>((kUsualScratchBytes - row_bytes) / angle_bytes, 1);
    }
    prefetches = token_elements * element_bytes(problem.type) >=
                 kLeastBytesToPrefetch / problem.rules.tokens;
  }

  [[nodiscard]] int64_t scratch_bytes() const { return row_bytes + (tokens * angle_bytes); }
};

}  // namespace rowpool::cpu

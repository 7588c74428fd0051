#include "conformance/harness/rope_problems.h"

#include <algorithm>

#include "conformance/harness/queue.h"

namespace conformance {

RopeProblem plain_rope(rowpool_dtype dtype, rowpool_pairing pairing, int64_t dim,
                       int64_t rotary_dim) {
  RopeProblem problem{dtype, pairing, rotary_dim, {{3, dim}, {2, dim}}};
  problem.table_dtype = scalar_type_of(dtype);
  return problem;
}

RopeProblem fused_rope(rowpool_dtype dtype, rowpool_pairing pairing, int64_t dim,
                       int64_t rotary_dim, rowpool_dtype cache_dtype) {
  RopeProblem problem = plain_rope(dtype, pairing, dim, rotary_dim);
  const int64_t scales = is_quantized(cache_dtype) ? 2 : 0;
  problem.tensors = {{3, dim, 0, RopeOutput::kApart, 1e-6, dtype},
                     {2, dim, 0, RopeOutput::kApart, 0.25, dtype, cache_dtype, scales},
                     {2, dim, ROWPOOL_NOT_ROTATED, RopeOutput::kNone, {}, 0, cache_dtype, scales}};
  return problem;
}

std::vector<RopeProblem> whole_and_odd() {
  return {plain_rope(ROWPOOL_BFLOAT16, ROWPOOL_PAIRING_HALVES, 64, 64),
          plain_rope(ROWPOOL_FLOAT32, ROWPOOL_PAIRING_ADJACENT, 11, 6)};
}

RopeProblem in_place(RopeProblem problem) {
  for (RopeTensor& tensor : problem.tensors) {
    if (tensor.output == RopeOutput::kApart) tensor.output = RopeOutput::kInPlace;
  }
  return problem;
}

RopeProblem with_frequencies(RopeProblem problem) {
  problem.table_dtype = 0;
  return problem;
}

RopeProblem ragged(RopeProblem problem, int64_t tokens, const Integers& starts) {
  problem.form = PositionForm::kRagged;
  problem.batch_size = 1;
  problem.length = tokens;
  problem.starts = starts;
  return problem;
}

RopeProblem filling(const Device& device, RopeProblem problem) {
  int64_t heads = 0;
  for (const RopeTensor& tensor : problem.tensors) heads += tensor.heads;
  const int64_t lanes =
      std::clamp<int64_t>(problem.rotary_dim * bytes_of(problem.dtype) / 32, 1, 32);
  problem.batch_size = 1;
  problem.length =
      ((device.resident_threads() * 21 / 8 / std::max<int64_t>(heads * lanes, 1)) + 1) | 1;
  return problem;
}

Integers usual_frequencies(int64_t rotary_dim) {
  auto rule = sized<rowpool_frequency_rule>();
  rule.rotary_dim = rotary_dim;
  rule.theta = 10000;
  std::vector<uint64_t> frequencies(rotary_dim / 2);
  double amplitude = 0;
  require_ok(rowpool_rope_frequencies(&rule, frequencies.data(), &amplitude));
  return {frequencies.begin(), frequencies.end()};
}

void for_each_type_and_pairing(const std::function<void(rowpool_dtype, rowpool_pairing)>& check) {
  for (const rowpool_dtype dtype : kEmbeddingTypes) {
    for (const rowpool_pairing pairing : kPairings) check(dtype, pairing);
  }
}

}  // namespace conformance

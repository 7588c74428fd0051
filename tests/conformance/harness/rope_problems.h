#pragma once

#include <functional>
#include <vector>

#include "conformance/harness/device.h"
#include "conformance/harness/rope_reference.h"

// The problems from which RoPE's tests start, and their usual variations.
namespace conformance {

// q and k, with a table.
RopeProblem plain_rope(rowpool_dtype dtype, rowpool_pairing pairing, int64_t dim,
                       int64_t rotary_dim);
// The same with norms, and with k and an unrotated v cached. FP8 has a scale for each head.
RopeProblem fused_rope(rowpool_dtype dtype, rowpool_pairing pairing, int64_t dim,
                       int64_t rotary_dim, rowpool_dtype cache_dtype);
// A shape of whole lanes and an odd one.
std::vector<RopeProblem> whole_and_odd();

RopeProblem in_place(RopeProblem problem);
RopeProblem with_frequencies(RopeProblem problem);
RopeProblem ragged(RopeProblem problem, int64_t tokens, const Integers& starts);
// One sequence, with several times more lanes of 32 rotated bytes than the device holds at once.
RopeProblem filling(const Device& device, RopeProblem problem);

// The frequencies of a theta of 10000, from the library.
Integers usual_frequencies(int64_t rotary_dim);

void for_each_type_and_pairing(const std::function<void(rowpool_dtype, rowpool_pairing)>& check);

}  // namespace conformance

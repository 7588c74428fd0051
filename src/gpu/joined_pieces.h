#pragma once

#include <cstdint>

#include "gpu/kernels/join_pieces.h"

namespace rowpool::gpu {

// The workspace in which an update's pieces become one.
JoinArgs take_join_workspace(Arena& arena, int64_t num_pieces, int32_t num_ids,
                             uint32_t total_rows);

void join_pieces(const JoinArgs& joined, const UpdateProblem& problem, uint64_t fingerprint,
                 const DeviceTraits& traits, Stream stream);

}  // namespace rowpool::gpu

#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/primitives/divider.h"
#include "ops/tables.h"

namespace rowpool::gpu {

// One piece of an update. Positions run on from piece to piece.
struct GradientPiece {
  Batch batch;
  Matrix<const std::byte> gradient;
  uint32_t first_position;
  Divider<uint32_t> by_batch_size;

  static GradientPiece of(const UpdatePiece& piece, uint32_t first_position) {
    return {piece.batch, piece.gradient, first_position,
            Divider<uint32_t>::by(larger(piece.batch.batch_size, 1))};
  }
};

}  // namespace rowpool::gpu

#pragma once

#include "gpu/kernels/row_update.h"
#include "gpu/kernels/update.h"
#include "gpu/runtime.h"

namespace rowpool::gpu {

// Whether quads of `type` are aligned there. Null passes.
inline bool starts_a_quad(const void* at, FloatType type) {
  return reinterpret_cast<uintptr_t>(at) % (size_t{kQuad} * element_bytes(type)) == 0;
}

// `TileUpdater` is `Updater`, or a plain form of it.
template <class Updater, class TileUpdater = Updater>
void launch_update(typename Updater::Args args, int32_t widest_dim, const DeviceTraits& traits,
                   Stream stream, int64_t zeroing_blocks = 0) {
  const int32_t tiles = args.split_rows.num_tiles;
  const int64_t sections = Updater::sections(args);
  const int64_t parts = tiles * sections;
  args.row_shares = choose_row_shares(parts, widest_dim, traits);
  // Never early: the next kernel reads the plan before it waits.
  launch(update_tiles<TileUpdater>,
         {TileUpdater::kIsPlain ? "update_tiles, plain" : "update_tiles",
          args.row_shares.blocks_for(parts) + zeroing_blocks, kUpdateThreads},
         stream, args);
  // With one tile no row is split. A gradient has no step to count either.
  if (Updater::kWritesGradient && tiles == 1 && args.faults.counter == nullptr) return;
  launch(update_split_rows<Updater>,
         {"update_split_rows", choose_finishing_blocks(tiles, traits, sections) * sections,
          kUpdateThreads, traits.launches_early},
         stream, args);
}

}  // namespace rowpool::gpu

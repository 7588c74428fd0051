#pragma once

#include "gpu/kernels/update.h"
#include "gpu/runtime.h"

namespace rowpool::gpu {

template <class Updater, class GradientFormat>
void launch_update(const typename Updater::Args& args, const DeviceTraits& traits, Stream stream,
                   int64_t sections = 1, int64_t zeroed_ranges = 0) {
  const int32_t tiles = args.split_rows.num_tiles;
  launch(update_tiles<Updater, GradientFormat>,
         {"update_tiles", (tiles * sections) + zeroed_ranges, kBlockThreads}, stream, args);
  if (Updater::kWritesGradient && tiles == 1) return;  // No row is split, and no step is counted.
  launch(update_split_rows<Updater>,
         {"update_split_rows", choose_finishing_blocks(tiles, traits, sections) * sections,
          kBlockThreads, traits.launches_early},
         stream, args);
}

}  // namespace rowpool::gpu

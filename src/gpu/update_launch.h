#pragma once

#include "gpu/kernels/update.h"
#include "gpu/runtime.h"

namespace rowpool::gpu {

template <class Updater, class GradientFormat>
void launch_update(const typename Updater::Args& args, int64_t sections, const DeviceTraits& traits,
                   Stream stream) {
  const int32_t tiles = args.split_rows.num_tiles;
  launch(update_tiles<Updater, GradientFormat>, {"update_tiles", tiles * sections, kBlockThreads},
         stream, args);
  if (Updater::kWritesGradient && tiles == 1) return;  // No row is split, and no step is counted.
  launch(update_split_rows<Updater>,
         {"update_split_rows", choose_finishing_blocks(tiles, traits, sections) * sections,
          kBlockThreads, /*early=*/true},
         stream, args);
}

}  // namespace rowpool::gpu

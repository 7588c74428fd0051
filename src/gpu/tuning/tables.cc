#include "gpu/tuning/tables.h"

#include <algorithm>

namespace rowpool::gpu {

PoolTuning choose_pool_tuning(const PoolShape& shape, const DeviceTraits& device) {
  const int64_t threads = shape.batch_size * shape.lanes_per_sample;
  const auto mean_length = ceil_div<int64_t>(shape.num_ids, std::max(shape.num_bags, 1));
  // Further ahead, a prefetch runs past the end of its feature, which may not be the next to run.
  PoolTuning tuning{0, 1, 1, /*ids_ahead=*/8192, /*bags_ahead=*/4096};

  // A batch too small to fill half the device spreads each bag over several groups.
  while ((2 << tuning.ways_log2) <= device.warp_size &&
         (threads << (tuning.ways_log2 + 2)) <= device.resident_threads()) {
    ++tuning.ways_log2;
  }

  // Short bags are bound by the wait for their offsets and ids, which neighbours can share.
  int most_bags = 1;
  if (mean_length <= 12) most_bags = 2;
  if (mean_length <= 2) most_bags = kRowsInFlight;
  while (tuning.bags_per_group < most_bags &&
         threads >= device.resident_threads() * tuning.bags_per_group) {
    tuning.bags_per_group *= 2;
  }
  // Narrow rows already put many bags in a warp, and lose to uneven bags if they take more.
  if (mean_length <= 4) tuning.bags_per_narrow_group = tuning.bags_per_group;
  // Longer blocks leave a longer tail, which only a launch of many waves repays.
  if (mean_length < 10 && threads >= 16 * device.resident_threads()) {
    tuning.bags_per_group = kRowsInFlight;
  }
  // A smaller batch may spread its bags over groups, which then cannot take several.
  if (threads >= device.resident_threads()) {
    const int bags = bag_class(mean_length);
    tuning.bags_per_group = device.tuned(Knob::kWideBags, bags, tuning.bags_per_group);
    tuning.bags_per_narrow_group =
        device.tuned(Knob::kNarrowBags, bags, tuning.bags_per_narrow_group);
  }
  return tuning;
}

TileSlots choose_tile_slots(const BlocksShape& shape, const PoolTuning& tuning,
                            const DeviceTraits& device) {
  const auto lanes_log2_of = [&](int32_t dim) {
    return row_lanes_log2(dim, kServedColumns, device.warp_size);
  };
  const auto teams_for = [&](int32_t dim) {
    return kPoolThreads >> team_log2_for(lanes_log2_of(dim), tuning, device.warp_size);
  };
  // A tile suits rows of the mean width. Wider ones take more turns, but too many leave a tail.
  constexpr int kMostTurns = 8;
  const int bags =
      std::min(teams_for(shape.mean_dim) * bags_per_group_of(lanes_log2_of(shape.mean_dim), tuning),
               teams_for(shape.widest_dim) * kMostTurns);
  const int64_t count = int64_t{shape.num_bags / bags} + shape.num_blocks;
  // A section is idle at narrower rows, so there are only enough to fill the device.
  const int64_t sections =
      std::clamp<int64_t>(device.resident_threads() / kPoolThreads / count, 1,
                          slices_of(shape.widest_dim, kServedColumns, device.warp_size));
  return {ceil_log2(bags), static_cast<uint32_t>(count), static_cast<int32_t>(sections)};
}

LongBagBlocks choose_long_bag_blocks(int32_t tickets, int64_t mean_slices,
                                     const DeviceTraits& device) {
  if (tickets == 0) return {};
  // Idle ones run in the places that the last short bags leave free, and so cost little.
  constexpr int kPerMultiprocessor = 8;
  const auto sections = static_cast<int32_t>(std::min<int64_t>(mean_slices, 16));
  const int filling = std::min(tickets, kPerMultiprocessor * device.multiprocessors / sections);
  // Work tends to lie a power of two apart, so an odd number of blocks deals it out evenly.
  return {static_cast<uint32_t>(std::max(filling, ceil_div(tickets, kPoolThreads)) | 1), sections};
}

int choose_ids_per_copy_block(int32_t num_ids, int lanes_log2, int64_t output_row_bytes,
                              const DeviceTraits& device) {
  // A block finds all its rows first, which several rounds of copying repay. But memory takes the
  // output fastest in the order of its addresses, which long blocks lose.
  const int64_t block_bytes =
      device.tuned(Knob::kCopyBlockBytes, output_row_bytes > kNarrowRowBytes ? 1 : 0, 1 << 14);
  const int per_round = (kCopyThreads >> lanes_log2) * kRowsInFlight;
  const int64_t filling = num_ids / (device.resident_threads() / kCopyThreads);
  const int64_t rounds = std::min(filling, block_bytes / output_row_bytes) / per_round;
  return per_round *
         static_cast<int>(std::clamp<int64_t>(rounds, 1, kMostIdsPerCopyBlock / per_round));
}

int blocks_to_walk(int32_t num_ids, int ids_per_block, int32_t num_bags) {
  constexpr int kMostBagsPerBlock = 8 * kBlockThreads;
  return std::max({ceil_div(num_ids, ids_per_block), ceil_div(num_bags, kMostBagsPerBlock), 1});
}

int choose_ids_per_dot_block(int32_t num_ids, int lanes_log2, const DeviceTraits& device) {
  const int groups = kBlockThreads >> lanes_log2;
  const int64_t filling = int64_t{groups} * (device.resident_threads() / kBlockThreads);
  return groups * static_cast<int>(std::clamp<int64_t>(num_ids / filling, 1, 1 << lanes_log2));
}

}  // namespace rowpool::gpu

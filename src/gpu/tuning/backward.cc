#include "gpu/tuning/backward.h"

#include <algorithm>

namespace rowpool::gpu {
namespace {

// `each` is the rule's number for a multiprocessor.
int64_t blocks_on_device(Knob knob, int each, int64_t tiles, const DeviceTraits& device) {
  const bool is_large = tiles > int64_t{kMostSmallTiles} * device.multiprocessors;
  return int64_t{device.tuned(knob, is_large ? 1 : 0, each)} * device.multiprocessors;
}

}  // namespace

int blocks_to_sort(int32_t num_ids, int32_t segments, int32_t num_bags,
                   const DeviceTraits& device) {
  const int tile = kSortThreads * device.vendor.sort_items;
  return std::max((num_ids / tile) + segments, ceil_div(num_bags, 2 * kSortThreads));
}

Sections choose_sections(int32_t tiles, int64_t sweeps, const DeviceTraits& device) {
  // Each section finds its tile's gradients anew, so there are only enough to even out the tail.
  const int64_t wanted_blocks = 2 * device.resident_threads() / device.vendor.update_threads;
  const int64_t each = ceil_div(sweeps, ceil_div<int64_t>(wanted_blocks, tiles));
  return {static_cast<int32_t>(ceil_div(sweeps, each)), static_cast<uint32_t>(each)};
}

RowShares choose_row_shares(int64_t parts, int32_t widest_dim, const DeviceTraits& device) {
  // Each share lists the whole tile anew, which the work on wide rows repays further.
  constexpr int32_t kLeastWideDim = 256;
  const bool is_wide = widest_dim >= kLeastWideDim;
  const int most_log2 = is_wide ? 5 : 3;
  const int each = device.vendor.sharing_blocks * (is_wide ? 2 : 1);
  const int64_t wanted_blocks = blocks_on_device(Knob::kSharingBlocks, each, parts, device);
  int log2 = 0;
  while (log2 < most_log2 && (parts << (log2 + 1)) <= wanted_blocks) ++log2;
  // In a launch of several waves, halving the last blocks shortens the tail.
  const int64_t wave = int64_t{device.vendor.sharing_blocks} * device.multiprocessors;
  const int64_t tail = 3 * wave / 8;
  if (log2 == 0 && parts > wave) return {static_cast<int32_t>(parts - tail), 1};
  return {0, log2};
}

Zeroing choose_zeroing(uint32_t rows, int32_t row_bytes, const DeviceTraits& device) {
  constexpr int32_t kLeastRowBytes = 128;  // Skipping less than a cache line saves nothing.
  constexpr int32_t kBytesPerBlock = 1 << 15;
  if (row_bytes < kLeastRowBytes || row_bytes > kBytesPerBlock) return {};
  const int64_t each = std::min(kBytesPerBlock / row_bytes, device.vendor.update_threads);
  return {static_cast<uint32_t>(ceil_div<int64_t>(rows, each)), static_cast<uint32_t>(each)};
}

int choose_finishing_blocks(int64_t candidates, const DeviceTraits& device, int64_t sections) {
  const int64_t resident =
      blocks_on_device(Knob::kFinishingBlocks, device.vendor.finishing_blocks, candidates, device);
  const int64_t filling = std::min(candidates, (resident / sections) - 1);
  // A thread looks at one candidate. Work tends to lie a power of two apart, so an odd number of
  // blocks deals it out evenly.
  return static_cast<int>(
      std::max(filling, ceil_div<int64_t>(candidates, device.vendor.update_threads)) | 1);
}

}  // namespace rowpool::gpu

#pragma once

#include "gpu/tuning/backward.h"
#include "gpu/vendor/vendor.h"

// The vendor's rules that are compiled into the plan and the update. See VendorTraits.
namespace rowpool::gpu {

const int kSortTile = kSortThreads * kVendor.sort_items;

const int kUpdateThreads = kVendor.update_threads;
constexpr int kMostUpdateThreads = greatest(&VendorTraits::update_threads);

const int kTileEntries = kVendor.tile_entries;
// A run that ends fewer than this many entries into the next tile is finished by its own tile, so
// that only hot rows are split.
const int kOverhang = kWindow - kTileEntries;

const uint32_t kLongestForGroup = kVendor.longest_for_group;
const uint32_t kLongestForNarrowGroup = kVendor.longest_for_narrow;
const uint32_t kLongestForWarp = kVendor.longest_for_warp;
const uint32_t kMostTilesForWarp = kVendor.most_tiles_for_warp;

const int kResidentFinishingBlocks = kVendor.finishing_blocks;

}  // namespace rowpool::gpu

#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tuning.h"

// What a profile may set on a GPU. The names are promised: add to them, but change none.
namespace rowpool::gpu {

// Each knob has a setting for each of its classes of shape, from this index on.
enum class Knob : uint8_t {
  kGatherInFlight = 0,    // By size_class.
  kRopeInFlight = 3,      // By size_class.
  kWideBags = 6,          // By bag_class.
  kNarrowBags = 9,        // By bag_class.
  kCopyBlockBytes = 12,   // Narrow rows, then wide.
  kSharingBlocks = 14,    // A small update, then a large.
  kFinishingBlocks = 16,  // The same.
};

Settings list_settings();

// Small, medium or large, where `filling` is the most work that the device holds at once.
constexpr int size_class(int64_t work, int64_t filling) {
  return (work > filling ? 1 : 0) + (work > 8 * filling ? 1 : 0);
}

// Single, short or long.
constexpr int bag_class(int64_t mean_length) {
  return (mean_length > 2 ? 1 : 0) + (mean_length > 12 ? 1 : 0);
}

constexpr int32_t kNarrowRowBytes = 128;
// Of a small update, for each multiprocessor.
constexpr int kMostSmallTiles = 4;

}  // namespace rowpool::gpu

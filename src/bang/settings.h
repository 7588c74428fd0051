#pragma once

#include <cstdint>

#include "core/tuning.h"

// How much of NRAM the tiles have, and how much of that a profile may have them use. The names are
// promised: add to them, but change none.
namespace rowpool::bang {

// What the compiler leaves of an MLU590's 512 KiB.
constexpr int kNramBytes = 384 << 10;

constexpr int kGatherTileBytes = kNramBytes / 8;
constexpr int kRopeTileElements = 8192;
// Of the table operators. The update has most buffers of this size. A wider row is cut into slices.
constexpr int kTileElements = kNramBytes / 24 / sizeof(float);

// Each knob has two settings from this index on: for narrow rows, and for wide.
enum class Knob : uint8_t { kGatherTile = 0, kRopeTile = 2, kPoolTile = 4, kUpdateTile = 6 };

constexpr int kNarrowColumns = 128;

// In the order of Knob.
inline Settings list_settings() {
  Settings settings;
  const auto add = [&](const std::string& op, const char* knob, int32_t least, int32_t most) {
    for (const char* shape : {".narrow.", ".wide."}) {
      settings.push_back({op + shape + knob, doublings(least, most)});
    }
  };
  add("gather", "tile_bytes", 2048, kGatherTileBytes);
  add("rope", "tile_elements", 512, kRopeTileElements);
  add("pool", "tile_elements", 256, kTileElements);
  add("update", "tile_elements", 256, kTileElements);
  return settings;
}

}  // namespace rowpool::bang

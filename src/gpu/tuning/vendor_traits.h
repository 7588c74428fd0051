#pragma once

#include <cstddef>
#include <cstdint>

namespace rowpool::gpu {

// What a vendor's chips can do, and the launch rules that suit them. The defaults are NVIDIA's;
// gpu/vendor/traits.h has the others.
struct VendorTraits {
  // ---- Limits ----
  int narrowest_warp = 32;
  int widest_warp = 32;
  int widest_load = 16;                   // In bytes: 4 or 16. Stores may always take 16.
  int most_threads = 1024;                // Of a block.
  int64_t most_grid_threads = INT64_MAX;  // Of a launch.
  size_t most_shared_bytes = 48 << 10;    // Static, of a block.
  size_t most_argument_bytes = 32764;     // Of a kernel.
  bool has_double = true;
  bool keeps_subnormals = true;  // In float32 arithmetic, at full speed.
  bool has_system_fence = true;  // So that a running kernel can publish to host memory.
  bool copies_by_field = false;  // Its compiler may take a whole struct through scratch memory.

  // ---- The plan's rules. They change no bit. ----
  int sort_items = 16;  // For each thread: 8 or 16. The tile takes 8 shared bytes for each.
  // One launch runs all the passes. A block then reads what others wrote while it was running.
  bool joins_sort_passes = true;

  // ---- The update's rules that order its sums, and so are compiled into its kernels ----
  int update_threads = 128;      // Of a block: 128 or 256.
  int tile_entries = 240;        // The ids of a block: above 128, and below 256.
  int longest_for_group = 6;     // Hits of a row that one lane group sums.
  int longest_for_narrow = 15;   // The same for a row that a group takes in one quad a lane.
  int longest_for_warp = 64;     // A hotter row takes the whole block.
  int most_tiles_for_warp = 24;  // The same for the partial sums of a row that spans tiles.

  // ---- The update's grids, in blocks for each multiprocessor. They change no bit. ----
  int sharing_blocks = 8;    // A small update shares out its tiles until it has so many.
  int finishing_blocks = 4;  // Of the kernel that adds partial sums.
};

}  // namespace rowpool::gpu

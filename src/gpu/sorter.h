#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arena.h"
#include "gpu/kernels/plan.h"

namespace rowpool::gpu {

// Sorts entries, by the vendor's sort unless they are few, with the scratch memory that it needs.
class Sorter {
 public:
  // Keys go up to `largest_key`. The device must be current.
  Sorter(Arena& arena, int32_t count, uint32_t largest_key, const DeviceTraits& traits);

  // Where the caller puts the entries.
  [[nodiscard]] const Entries& input() const { return input_; }

  // Stable, so that equal keys keep the order of their positions.
  void sort_into(const Entries& output, Stream stream) const;

 private:
  int32_t count_;
  int key_bits_;
  int warp_size_;
  bool is_short_;
  Entries input_;
  size_t scratch_bytes_ = 0;
  std::byte* scratch_ = nullptr;
};

}  // namespace rowpool::gpu

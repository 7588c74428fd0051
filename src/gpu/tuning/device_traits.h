#pragma once

#include <cstdint>

#include "gpu/tuning/vendor_traits.h"

namespace rowpool::gpu {

struct DeviceTraits {
  int warp_size;
  int multiprocessors;
  int threads_per_multiprocessor;
  bool launches_early = false;
  VendorTraits vendor{};

  [[nodiscard]] int64_t resident_threads() const {
    return int64_t{multiprocessors} * threads_per_multiprocessor;
  }
};

}  // namespace rowpool::gpu

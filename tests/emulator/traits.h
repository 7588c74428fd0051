#pragma once

#include "gpu/vendor/traits.h"

// The emulator keeps to the traits of the vendor that ROWPOOL_EMULATOR_VENDOR names: hip, maca,
// musa or corex. Without it, they are NVIDIA's, at every width of warp.
namespace rowpool::emulator {

constexpr gpu::VendorTraits default_traits() {
  gpu::VendorTraits traits = gpu::cuda_traits();
  traits.widest_warp = 128;
  return traits;
}

inline constexpr const char* kVendorNames[] = {"", "hip", "maca", "musa", "corex"};
inline constexpr gpu::VendorTraits kVendors[] = {default_traits(), gpu::hip_traits(),
                                                 gpu::maca_traits(), gpu::musa_traits(),
                                                 gpu::corex_traits()};

// The same throughout the process. An unknown name ends it.
const gpu::VendorTraits& traits();

}  // namespace rowpool::emulator

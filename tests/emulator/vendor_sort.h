#pragma once

#include "emulator/vendor.h"

namespace rowpool::gpu {

// As src/gpu/vendor/cuda_sort.h. It overwrites all of `scratch`.
RuntimeStatus vendor_sort_pairs(void* scratch, size_t& scratch_bytes, const uint32_t* keys,
                                uint32_t* sorted_keys, const uint32_t* values,
                                uint32_t* sorted_values, int32_t count, int key_bits,
                                Stream stream);

}  // namespace rowpool::gpu

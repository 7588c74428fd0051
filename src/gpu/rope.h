#pragma once

#include "gpu/tuning/device_traits.h"
#include "gpu/vendor/vendor.h"
#include "ops/rope.h"

namespace rowpool::gpu {

void launch_rope(const RopeProblem& problem, const DeviceTraits& traits, Stream stream);

}  // namespace rowpool::gpu

#pragma once

#include "gpu/tuning/device_traits.h"
#include "gpu/vendor/vendor.h"
#include "ops/gather.h"

namespace rowpool::gpu {

// The device must be current.
void launch_gather(const GatherProblem& problem, const DeviceTraits& traits, Stream stream);

}  // namespace rowpool::gpu

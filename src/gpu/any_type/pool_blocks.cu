#include "gpu/forward_launch.h"

namespace rowpool::gpu {

template PoolLaunch launch_pool<Sum<AnyTypeInBlocks, true>>;

}  // namespace rowpool::gpu

#include "gpu/forward_launch.h"

namespace rowpool::gpu {

template PoolLaunch launch_pool<Sum<AnyType, false>>;

}  // namespace rowpool::gpu

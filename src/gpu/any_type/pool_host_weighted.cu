#include "gpu/forward_launch.h"

namespace rowpool::gpu {

template void launch_pool<Sum<WithHostTables<AnyType>, true>>(const PoolArgs&, int64_t, Stream);

}  // namespace rowpool::gpu

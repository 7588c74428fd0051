#include "gpu/forward_launch.h"

namespace rowpool::gpu {

template void launch_copy<AnyType>(const CopyRowsArgs&, int64_t, Stream);
template void launch_copy<AnyTypePadded>(const CopyRowsArgs&, int64_t, Stream);

}  // namespace rowpool::gpu

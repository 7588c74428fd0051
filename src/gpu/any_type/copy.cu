#include "gpu/forward_launch.h"

namespace rowpool::gpu {

template CopyLaunch launch_copy<AnyType>;
template CopyLaunch launch_copy<AnyTypePadded>;

}  // namespace rowpool::gpu

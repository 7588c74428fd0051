#pragma once

#include <cstdint>

#include "gpu/kernels/copy_rows.h"
#include "gpu/kernels/pool_bags.h"
#include "gpu/runtime.h"

namespace rowpool::gpu {

template <class Combiner>
void launch_pool(const PoolArgs& args, int64_t blocks, const DeviceTraits& traits, Stream stream) {
  launch(
      pool_bags<Combiner>,
      {"pool_bags", blocks + (args.runs_beside_plan ? 1 : 0), kPoolThreads, traits.launches_early},
      stream, args);
}

template <class Family>
void launch_copy(const CopyRowsArgs& args, int64_t blocks, const DeviceTraits& traits,
                 Stream stream) {
  const bool has_host_rows = args.cache.host.rows != nullptr;
  launch(has_host_rows ? copy_rows<WithHostTables<Family>> : copy_rows<Family>,
         {"copy_rows", blocks, kCopyThreads, traits.launches_early}, stream, args);
}

using PoolLaunch = void(const PoolArgs&, int64_t, const DeviceTraits&, Stream);
using CopyLaunch = void(const CopyRowsArgs&, int64_t, const DeviceTraits&, Stream);

// These hold every row format, and compile slowly: they have their own files in any_type/.
extern template PoolLaunch launch_pool<Sum<AnyType, false>>;
extern template PoolLaunch launch_pool<Sum<AnyType, true>>;
extern template PoolLaunch launch_pool<Sum<AnyTypeInBlocks, true>>;
extern template PoolLaunch launch_pool<Sum<WithHostTables<AnyType>, false>>;
extern template PoolLaunch launch_pool<Sum<WithHostTables<AnyType>, true>>;
extern template PoolLaunch launch_pool<Sum<WithHostTables<AnyTypeInBlocks>, true>>;
extern template CopyLaunch launch_copy<AnyType>;
extern template CopyLaunch launch_copy<AnyTypePadded>;

}  // namespace rowpool::gpu

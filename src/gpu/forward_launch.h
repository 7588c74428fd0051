#pragma once

#include <cstdint>

#include "gpu/kernels/copy_rows.h"
#include "gpu/kernels/pool_bags.h"
#include "gpu/runtime.h"

namespace rowpool::gpu {

template <class Combiner>
void launch_pool(const PoolArgs& args, int64_t blocks, Stream stream) {
  launch(
      pool_bags<Combiner>,
      {"pool_bags", blocks + (args.runs_beside_plan ? 1 : 0), kPoolThreads, args.runs_beside_plan},
      stream, args);
}

template <class Family>
void launch_copy(const CopyRowsArgs& args, int64_t blocks, Stream stream) {
  const bool has_host_rows = args.cache.host.rows != nullptr;
  launch(has_host_rows ? copy_rows<WithHostTables<Family>> : copy_rows<Family>,
         {"copy_rows", blocks, kCopyThreads}, stream, args);
}

// These hold every row format, and compile slowly: they have their own files in any_type/.
extern template void launch_pool<Sum<AnyType, false>>(const PoolArgs&, int64_t, Stream);
extern template void launch_pool<Sum<AnyType, true>>(const PoolArgs&, int64_t, Stream);
extern template void launch_pool<Sum<AnyTypeInBlocks, true>>(const PoolArgs&, int64_t, Stream);
extern template void launch_pool<Sum<WithHostTables<AnyType>, false>>(const PoolArgs&, int64_t,
                                                                      Stream);
extern template void launch_pool<Sum<WithHostTables<AnyType>, true>>(const PoolArgs&, int64_t,
                                                                     Stream);
extern template void launch_pool<Sum<WithHostTables<AnyTypeInBlocks>, true>>(const PoolArgs&,
                                                                             int64_t, Stream);
extern template void launch_copy<AnyType>(const CopyRowsArgs&, int64_t, Stream);
extern template void launch_copy<AnyTypePadded>(const CopyRowsArgs&, int64_t, Stream);

}  // namespace rowpool::gpu

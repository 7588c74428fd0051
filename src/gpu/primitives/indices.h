#pragma once

#include <cstdint>

#include "core/types.h"
#include "gpu/vendor/vendor.h"

namespace rowpool::gpu {

ROWPOOL_DEVICE int64_t load_index(const void* at, bool is_64_bit) {
  return is_64_bit ? load_read_only(static_cast<const int64_t*>(at))
                   : load_read_only(static_cast<const int32_t*>(at));
}

ROWPOOL_DEVICE int64_t load_index(const IndexArray& array, uint32_t position) {
  return load_index(address_of(array.data, position, array.bytes_each()), array.is_64_bit);
}

}  // namespace rowpool::gpu

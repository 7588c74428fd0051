#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "gpu/tuning/device_traits.h"
#include "gpu/tuning/tables.h"

// Launch settings for the cache of the host tables.
namespace rowpool::gpu {

// Moves are sorted into so many ranges of rows. Within one, their order makes no difference.
constexpr int kMoveBuckets = 2048;

constexpr int bucket_shift_for(uint32_t entries) {
  return larger(ceil_log2(entries) - ceil_log2(kMoveBuckets), 0);
}

// The rows that can wait on the device for their slots. Skewed ids seldom miss more often.
constexpr uint32_t choose_stages(int32_t num_ids, uint32_t slots) {
  return smaller<uint32_t>(ceil_div(num_ids, 8), slots);
}

// A few blocks fill the link. More would only hold up other streams.
constexpr int64_t kBlocksOnTheLink = 64;

inline int64_t blocks_to_move(int64_t rows, int lanes_log2, int64_t most) {
  return smaller(ceil_div<int64_t>(rows, kBlockThreads >> lanes_log2), most);
}

}  // namespace rowpool::gpu

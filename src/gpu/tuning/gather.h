#pragma once

#include <cstdint>

#include "gpu/tuning/device_traits.h"

// Launch settings for the gather.
namespace rowpool::gpu {

// With the units in flight, a block covers enough of a short layer to find it again in L1.
constexpr int kGatherThreads = 256;
constexpr int kUnitsInFlight = 4;

constexpr int kWidestWord = 16;

// The widest word that divides every address and length whose bits are or-ed
// together in `bits`.
constexpr int widest_word(uint64_t bits) {
  bits |= kWidestWord;
  return static_cast<int>(bits & (~bits + 1));
}

// A gather that the device can hold at once is bound by its latency, which is least when each
// thread has one unit.
inline bool is_small_gather(int64_t units, const DeviceTraits& device) {
  return units <= device.resident_threads() / 2;
}

}  // namespace rowpool::gpu

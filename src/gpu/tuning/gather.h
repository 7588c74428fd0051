#pragma once

#include <cstdint>

#include "core/host_device.h"
#include "gpu/tuning/device_traits.h"

// Launch settings for the gather.
namespace rowpool::gpu {

// Enough that narrow words fill the memory's queues, and that a block covers enough of a short
// layer to find it again in L1.
constexpr int kUnitsInFlight = 8;

ROWPOOL_HOST_DEVICE constexpr int gather_threads(int in_flight) {
  return in_flight == 1 ? 256 : 128;
}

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
  const int size = size_class(units, device.resident_threads());
  return device.tuned(Knob::kGatherInFlight, size, size == 0 ? 1 : kUnitsInFlight) == 1;
}

}  // namespace rowpool::gpu

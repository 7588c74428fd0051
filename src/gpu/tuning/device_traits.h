#pragma once

#include <cstdint>

#include "gpu/tuning/settings.h"
#include "gpu/tuning/vendor_traits.h"

namespace rowpool::gpu {

struct DeviceTraits {
  int warp_size;
  int multiprocessors;
  int threads_per_multiprocessor;
  bool launches_early = false;
  VendorTraits vendor{};
  const Tuning* tuning = nullptr;

  // The profile's value for a class of shape, or else the rule's.
  [[nodiscard]] int32_t tuned(Knob knob, int shape_class, int32_t rule) const {
    if (tuning == nullptr) return rule;
    return tuning->choice_or(static_cast<size_t>(knob) + shape_class, rule);
  }

  [[nodiscard]] int64_t resident_threads() const {
    return int64_t{multiprocessors} * threads_per_multiprocessor;
  }
};

}  // namespace rowpool::gpu

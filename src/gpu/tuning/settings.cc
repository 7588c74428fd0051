#include "gpu/tuning/settings.h"

#include <initializer_list>

#include "gpu/tuning/gather.h"
#include "gpu/tuning/rope.h"
#include "gpu/tuning/tables.h"

namespace rowpool::gpu {

// In the order of Knob.
Settings list_settings() {
  Settings settings;
  const auto add = [&](std::initializer_list<std::string> shapes, const char* knob,
                       const std::vector<int32_t>& values) {
    for (const std::string& shape : shapes) settings.push_back({shape + '.' + knob, values});
  };
  add({"gather.small", "gather.medium", "gather.large"}, "in_flight", {1, kUnitsInFlight});
  add({"rope.small", "rope.medium", "rope.large"}, "in_flight",
      {1, rope_heads_in_flight(RopeForm::kPlain)});
  for (const char* knob : {"wide_bags", "narrow_bags"}) {
    add({"pool.single", "pool.short", "pool.long"}, knob, doublings(1, kRowsInFlight));
  }
  // A block's ids must fit its shared memory.
  add({"copy.narrow"}, "block_bytes", doublings(1 << 11, kMostIdsPerCopyBlock * kNarrowRowBytes));
  add({"copy.wide"}, "block_bytes", doublings(1 << 12, kMostIdsPerCopyBlock * 4 * kNarrowRowBytes));
  add({"update.small", "update.large"}, "sharing_blocks", doublings(1, 32));
  add({"update.small", "update.large"}, "finishing_blocks", doublings(1, 16));
  return settings;
}

}  // namespace rowpool::gpu

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "emulator/vendor_sort.h"

namespace rowpool::gpu {

RuntimeStatus vendor_sort_pairs(void* scratch, size_t& scratch_bytes, const uint32_t* keys,
                                uint32_t* sorted_keys, const uint32_t* values,
                                uint32_t* sorted_values, int32_t count, int key_bits,
                                Stream stream) {
  if (count < 0 || key_bits < 0 || key_bits > 32) return emulator::ErrorInvalidValue;
  const size_t bytes = count * sizeof(uint32_t);
  const size_t needed = (2 * bytes) + 1;  // Like a real sort's: it grows, and is not round.
  if (scratch == nullptr) {
    scratch_bytes = needed;
    return emulator::Success;
  }
  const bool in_place = count > 0 && (keys == sorted_keys || values == sorted_values);
  if (scratch_bytes < needed || in_place) return emulator::ErrorInvalidValue;
  emulator::MemsetAsync(scratch, 0xCD, needed, stream);

  const uint64_t mask = (uint64_t{1} << key_bits) - 1;
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int32_t a, int32_t b) {
    return std::pair(keys[a] & mask, a) < std::pair(keys[b] & mask, b);
  });
  const auto gather = [&](const uint32_t* from, uint32_t* to) {
    std::vector<uint32_t> sorted(count);
    std::transform(order.begin(), order.end(), sorted.begin(),
                   [&](int32_t at) { return from[at]; });
    // AddressSanitizer watches a copy, even from code built without it.
    return emulator::MemcpyAsync(to, sorted.data(), bytes, emulator::MemcpyDefault, stream);
  };
  gather(keys, sorted_keys);
  return gather(values, sorted_values);
}

}  // namespace rowpool::gpu

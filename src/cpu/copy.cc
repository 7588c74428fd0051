#include "cpu/copy.h"

namespace rowpool::cpu {

void StridedCopy::operator()(const std::byte* from, std::byte* to) const {
  // By value, so that the compiler knows that the writes leave the sizes alone.
  visit_copy(bytes, [from, to, *this](auto copy) {
    for (int64_t item = 0; item < count; ++item) {
      copy(from + (item * from_stride), to + (item * to_stride));
    }
  });
}

void zero_bytes(const Threads& threads, std::byte* data, int64_t bytes) {
  constexpr int64_t kLeastBytesPerTask = 1 << 19;
  if (bytes == 0) return;
  threads.share(bytes, kLeastBytesPerTask,
                [&](Range share) { std::memset(data + share.begin, 0, share.end - share.begin); });
}

}  // namespace rowpool::cpu

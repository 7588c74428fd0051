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

}  // namespace rowpool::cpu

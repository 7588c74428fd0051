#include "gpu/tuning/gather.h"

#include <gtest/gtest.h>

#include "gpu/primitives/divider.h"

namespace rowpool::gpu {
namespace {

TEST(WidestWord, DividesEveryAddressAndLength) {
  EXPECT_EQ(widest_word(0), 16);
  EXPECT_EQ(widest_word(4096 | 512), 16);
  EXPECT_EQ(widest_word(4096 | 24), 8);
  EXPECT_EQ(widest_word(4096 | 258), 2);
  EXPECT_EQ(widest_word(4097 | 512), 1);
}

TEST(Divider, IsExactBelowTwoToThe31) {
  constexpr uint32_t kMost = INT32_MAX;
  for (uint64_t base = 2; base <= kMost; base *= 2) {
    for (const uint64_t divisor : {base - 1, base, base + 1, base + (base / 3), (2 * base) - 1}) {
      const auto divider = Divider<uint32_t>::by(static_cast<uint32_t>(divisor));
      const uint64_t last_multiple = kMost / divisor * divisor;
      for (const uint64_t value :
           {uint64_t{0}, divisor - 1, divisor, last_multiple - 1, last_multiple, uint64_t{kMost}}) {
        EXPECT_EQ(divider.quotient(static_cast<uint32_t>(value)), value / divisor)
            << value << " / " << divisor;
      }
    }
  }
}

}  // namespace
}  // namespace rowpool::gpu

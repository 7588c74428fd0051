#include "gpu/tuning/cache.h"

#include <gtest/gtest.h>

namespace rowpool::gpu {
namespace {

TEST(BucketShift, IsTheLeastThatGivesEveryEntryABucket) {
  for (uint64_t power = 2; power <= uint64_t{1} << 32; power *= 2) {
    for (const uint64_t near : {power - 1, power, power + 1}) {
      const auto entries = static_cast<uint32_t>(smaller<uint64_t>(near, UINT32_MAX));
      const int shift = bucket_shift_for(entries);
      EXPECT_LT((entries - 1) >> shift, kMoveBuckets) << entries;
      EXPECT_TRUE(shift == 0 || (entries - 1) >> (shift - 1) >= kMoveBuckets) << entries;
    }
  }
}

TEST(Stages, FollowTheIdsUpToTheSlots) {
  EXPECT_EQ(choose_stages(0, 96), 0);
  EXPECT_EQ(choose_stages(1, 96), 1);
  EXPECT_EQ(choose_stages(80, 96), 10);
  EXPECT_EQ(choose_stages(8000, 96), 96);
  EXPECT_EQ(choose_stages(1 << 30, 1U << 30), 1 << 27);
}

TEST(BlocksToMove, GiveEachRowAGroupUpToTheLimit) {
  for (int lanes_log2 = 0; lanes_log2 <= 7; ++lanes_log2) {
    const int64_t groups = kBlockThreads >> lanes_log2;
    EXPECT_EQ(blocks_to_move(0, lanes_log2, kBlocksOnTheLink), 0);
    EXPECT_EQ(blocks_to_move(groups, lanes_log2, kBlocksOnTheLink), 1);
    EXPECT_EQ(blocks_to_move(groups + 1, lanes_log2, kBlocksOnTheLink), 2);
    EXPECT_EQ(blocks_to_move(UINT32_MAX, lanes_log2, kBlocksOnTheLink), kBlocksOnTheLink);
  }
}

}  // namespace
}  // namespace rowpool::gpu

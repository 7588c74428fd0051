#include "gpu/tuning/tables.h"

#include <gtest/gtest.h>

namespace rowpool::gpu {
namespace {

constexpr DeviceTraits kH100{32, 132, 2048};
constexpr DeviceTraits kWideWarps{128, 64, 2048};

PoolShape shape_of(int features, int lanes, int batch_size, int ids_per_bag) {
  return {batch_size, features * batch_size, features * batch_size * ids_per_bag,
          int64_t{features} * lanes};
}

TEST(Lanes, FitTheRowUpToAWarp) {
  EXPECT_EQ(lanes_log2_for(1, 32), 0);
  EXPECT_EQ(lanes_log2_for(4, 32), 2);
  EXPECT_EQ(lanes_log2_for(5, 32), 3);
  EXPECT_EQ(lanes_log2_for(100, 32), 5);
  EXPECT_EQ(lanes_log2_for(100, 128), 7);
}

TEST(PoolTuning, ALargeBatchGivesEachBagOneGroup) {
  const PoolTuning tuning = choose_pool_tuning(shape_of(32, 32, 4096, 20), kH100);
  EXPECT_EQ(tuning.ways_log2, 0);
  EXPECT_EQ(tuning.bags_per_group, 1);
}

TEST(PoolTuning, ShortBagsShareAGroupOnlyIfTheDeviceStaysFull) {
  EXPECT_EQ(choose_pool_tuning(shape_of(26, 32, 2048, 1), kH100).bags_per_group, 4);
  EXPECT_EQ(choose_pool_tuning(shape_of(26, 32, 8192, 8), kH100).bags_per_group, 4);
  EXPECT_EQ(choose_pool_tuning(shape_of(26, 32, 2048, 8), kH100).bags_per_group, 2);
  EXPECT_EQ(choose_pool_tuning(shape_of(26, 32, 128, 1), kH100).bags_per_group, 1);
}

TEST(PoolTuning, NarrowRowsTakeSeveralBagsOnlyIfTheseAreVeryShortAndEachHasALane) {
  const PoolTuning one_id = choose_pool_tuning(shape_of(64, 4, 4096, 1), kH100);
  EXPECT_EQ(bags_per_group_of(2, one_id), 4);
  EXPECT_EQ(bags_per_group_of(1, one_id), 1);
  EXPECT_EQ(bags_per_group_of(2, choose_pool_tuning(shape_of(64, 4, 4096, 10), kH100)), 1);
}

TEST(PoolTuning, ASmallBatchSpreadsItsBagsUpToAWarp) {
  EXPECT_EQ(choose_pool_tuning(shape_of(16, 2, 256, 200), kH100).ways_log2, 4);
  EXPECT_EQ(choose_pool_tuning(shape_of(1, 1, 1, 200), kH100).ways_log2, 5);
  EXPECT_EQ(choose_pool_tuning(shape_of(1, 1, 1, 200), kWideWarps).ways_log2, 7);
}

// The kernel that takes several one-id bags at once relies on this.
TEST(PoolTuning, NeverBothSpreadsABagAndJoinsBags) {
  for (int batch_size = 1; batch_size < 1 << 20; batch_size += (batch_size / 3) + 1) {
    const PoolTuning tuning = choose_pool_tuning(shape_of(4, 16, batch_size, 1), kH100);
    EXPECT_TRUE(tuning.ways_log2 == 0 || tuning.bags_per_group == 1) << batch_size;
  }
}

TEST(PoolTuning, TheOrderOfSumsIgnoresTheLengthOfTheIdsBuffer) {
  for (const int batch_size : {1, 64, 4096}) {
    EXPECT_EQ(choose_pool_tuning(shape_of(8, 4, batch_size, 1), kH100).ways_log2,
              choose_pool_tuning(shape_of(8, 4, batch_size, 1000), kH100).ways_log2);
  }
}

TEST(LongBagBlocks, AreOddAndEachSectionHasAThreadForEachTicket) {
  EXPECT_EQ(choose_long_bag_blocks(0, 1, kH100).per_section, 0U);
  for (const int tickets : {2, 130, 20'480, 1 << 24}) {
    for (const int64_t slices : {1, 3, 8192}) {
      const LongBagBlocks blocks = choose_long_bag_blocks(tickets, slices, kH100);
      EXPECT_EQ(blocks.per_section % 2, 1U);
      EXPECT_GE(int64_t{blocks.per_section} * kPoolThreads, tickets);
      EXPECT_GE(blocks.sections, 1);
      EXPECT_LE(blocks.sections, slices);
    }
  }
}

TEST(CopyTuning, ABlockTakesWholeRoundsThatFitItsSharedMemory) {
  for (int lanes_log2 = 0; lanes_log2 <= 7; ++lanes_log2) {
    for (const int num_ids : {0, 1000, 300'000, 1 << 30}) {
      const int ids = choose_ids_per_copy_block(num_ids, lanes_log2, 16 << lanes_log2, kWideWarps);
      EXPECT_GT(ids, 0);
      EXPECT_LE(ids, kMostIdsPerCopyBlock);
      EXPECT_EQ(ids % ((kCopyThreads >> lanes_log2) * kRowsInFlight), 0);
    }
  }
}

TEST(DotTuning, ABlockTakesWholeRoundsAndAtMostAnIdForEachThread) {
  for (int lanes_log2 = 0; lanes_log2 <= 7; ++lanes_log2) {
    for (const int num_ids : {0, 1000, 300'000, 1 << 30}) {
      const int ids = choose_ids_per_dot_block(num_ids, lanes_log2, kWideWarps);
      EXPECT_GT(ids, 0);
      EXPECT_LE(ids, kBlockThreads);
      EXPECT_EQ(ids % (kBlockThreads >> lanes_log2), 0);
    }
  }
}

TEST(Sections, CoverTheSweepsAndOnlySplitWhenTilesAreFew) {
  for (const int tiles : {1, 69, 5000}) {
    for (const int64_t sweeps : {1, 32, 8191}) {
      const Sections sections = choose_sections(tiles, sweeps, kH100);
      EXPECT_GE(int64_t{sections.count} * sections.sweeps_each, sweeps);
      EXPECT_LT(int64_t{sections.count - 1} * sections.sweeps_each, sweeps);
    }
  }
  EXPECT_EQ(choose_sections(69, 32, kH100).count, 32);
  EXPECT_EQ(choose_sections(5000, 32, kH100).count, 1);
}

TEST(ZeroingTuning, ABlockHasAThreadForEachRowAndNarrowRowsAreLeftToAFill) {
  EXPECT_EQ(choose_zeroing(1000, 64).ranges, 0U);
  EXPECT_EQ(choose_zeroing(1000, 128).rows_each, uint32_t{kBlockThreads});
  EXPECT_EQ(choose_zeroing(1000, 8192).rows_each, 4U);
  EXPECT_EQ(choose_zeroing(1000, 8192).ranges, 250U);
  EXPECT_EQ(choose_zeroing(1000, 1 << 20).ranges, 0U);
}

TEST(FinishingBlocks, AreOddAndHaveAThreadForEachCandidate) {
  for (const int64_t candidates : {1, 2, 395, 396, 101'121, 1 << 24}) {
    const int blocks = choose_finishing_blocks(candidates, kH100);
    EXPECT_EQ(blocks % 2, 1);
    EXPECT_GE(int64_t{blocks} * kBlockThreads, candidates);
  }
}

}  // namespace
}  // namespace rowpool::gpu

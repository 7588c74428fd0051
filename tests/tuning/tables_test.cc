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

TEST(PoolTuning, OnlyASmallBatchNarrowsItsSlices) {
  const auto lanes_log2 = [](int batch_size, bool serves, const DeviceTraits& device) {
    const PoolTuning tuning = choose_pool_tuning(shape_of(1, 32, batch_size, 20), device);
    return halved_lanes_log2(5, slice_halvings(tuning, serves, device.warp_size), device.warp_size);
  };
  EXPECT_EQ(lanes_log2(4096, false, kH100), 5);
  EXPECT_EQ(lanes_log2(2048, false, kH100), 4);
  EXPECT_EQ(lanes_log2(2048, true, kH100), 5);
  EXPECT_EQ(lanes_log2(1, false, kH100), 3);
  EXPECT_EQ(lanes_log2(1, true, kWideWarps), 3);
}

// The blocks for long bags know only the whole slices, and must agree on which bags are theirs.
TEST(PoolTuning, NarrowingASliceKeepsItsTeam) {
  for (const int warp_size : {32, 64, 128}) {
    for (int lanes_log2 = 0; 1 << lanes_log2 <= warp_size; ++lanes_log2) {
      for (int ways_log2 = 0; 1 << ways_log2 <= warp_size; ++ways_log2) {
        const PoolTuning tuning{ways_log2, 1, 1, 0, 0};
        for (const bool serves : {false, true}) {
          const int halvings = slice_halvings(tuning, serves, warp_size);
          const int narrowed = halved_lanes_log2(lanes_log2, halvings, warp_size);
          EXPECT_EQ(team_log2_for(narrowed, tuning, warp_size),
                    team_log2_for(lanes_log2, tuning, warp_size));
        }
      }
    }
  }
}

TEST(TileSlots, FollowTheBagsAndNotTheLargestBlock) {
  const PoolTuning tuning = choose_pool_tuning(shape_of(1, 16, 1001000, 20), kH100);
  const TileSlots slots = choose_tile_slots({1001000, 1001, 128, 128}, tuning, kH100);
  EXPECT_EQ(1 << slots.bags_log2, kPoolThreads / 16);
  EXPECT_EQ(slots.count, (1001000 / 8) + 1001);
  EXPECT_EQ(slots.sections, 1);
}

TEST(TileSlots, AWideTableAmongNarrowOnesTakesFewTurns) {
  const PoolTuning tuning = choose_pool_tuning(shape_of(1, 1, 1 << 20, 20), kH100);
  EXPECT_EQ(1 << choose_tile_slots({1 << 20, 100, 8, 8}, tuning, kH100).bags_log2, 128);
  EXPECT_EQ(1 << choose_tile_slots({1 << 20, 100, 8, 256}, tuning, kH100).bags_log2, 32);
}

TEST(TileSlots, OnlyASmallBatchTakesItsSlicesSideBySide) {
  const PoolTuning tuning{0, 1, 1, 0, 0};
  EXPECT_EQ(choose_tile_slots({8, 2, 4096, 4096}, tuning, kH100).sections, 16);
  EXPECT_EQ(choose_tile_slots({1 << 20, 2, 4096, 4096}, tuning, kH100).sections, 1);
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

}  // namespace
}  // namespace rowpool::gpu

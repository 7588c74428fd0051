#include "gpu/tuning/backward.h"

#include <gtest/gtest.h>

namespace rowpool::gpu {
namespace {

constexpr DeviceTraits kH100{32, 132, 2048};
constexpr int kSortTile = kSortThreads * kH100.vendor.sort_items;
constexpr int kUpdateThreads = kH100.vendor.update_threads;

TEST(SortTuning, HasABlockForEachTileOfEachSegment) {
  for (const int32_t each : {1, kSortTile - 1, kSortTile, kSortTile + 1, 5 * kSortTile}) {
    EXPECT_GE(blocks_to_sort(7 * each, 7, 0, kH100), 7 * ceil_div(each, kSortTile));
  }
  EXPECT_GT(blocks_to_sort(0, 1, 1 << 20, kH100), 1000);
}

TEST(Stripes, AGroupCoversItsRowInItsSweeps) {
  for (const int warp_size : {32, 64, 128}) {
    for (const int quads : {1, 2, 4}) {
      for (int32_t dim = 1; dim < 5000; ++dim) {
        const int lanes = 1 << striped_lanes_log2(dim, quads, warp_size);
        const int sweeps = sweeps_for(dim, quads, warp_size);
        ASSERT_GE(lanes * kQuad * (lanes < kStripeLanes ? 1 : quads) * sweeps, dim);
        ASSERT_TRUE(sweeps == 1 || lanes == warp_size);
      }
    }
  }
}

// The kernel for narrow rows must order a sum as the others do.
TEST(Stripes, NarrowRowsHaveOneGroupWhateverTheQuads) {
  for (int32_t dim = 1; dim <= kStripeColumns; ++dim) {
    EXPECT_EQ(striped_lanes_log2(dim, 1, 32), striped_lanes_log2(dim, 4, 32));
  }
}

TEST(RowShares, ASmallUpdateSharesEveryTileAndWideRowsFurther) {
  EXPECT_EQ(choose_row_shares(1, 128, kH100).blocks_for(1), 8);
  EXPECT_EQ(choose_row_shares(1, 1024, kH100).blocks_for(1), 32);
  EXPECT_EQ(choose_row_shares(600, 128, kH100).blocks_for(600), 600);
  EXPECT_EQ(choose_row_shares(600, 1024, kH100).blocks_for(600), 1200);
}

TEST(RowShares, ALargeUpdateSharesOnlyItsLastTiles) {
  const RowShares shares = choose_row_shares(10'000, 128, kH100);
  EXPECT_EQ(shares.first_shared, 10'000 - 396);
  EXPECT_EQ(shares.blocks_for(10'000), 10'000 + 396);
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
  EXPECT_EQ(choose_zeroing(1000, 64, kH100).ranges, 0U);
  EXPECT_EQ(choose_zeroing(1000, 128, kH100).rows_each, uint32_t{kUpdateThreads});
  EXPECT_EQ(choose_zeroing(1000, 8192, kH100).rows_each, 4U);
  EXPECT_EQ(choose_zeroing(1000, 8192, kH100).ranges, 250U);
  EXPECT_EQ(choose_zeroing(1000, 1 << 20, kH100).ranges, 0U);
}

TEST(FinishingBlocks, AreOddAndHaveAThreadForEachCandidate) {
  for (const int64_t candidates : {1, 2, 395, 396, 101'121, 1 << 24}) {
    const int blocks = choose_finishing_blocks(candidates, kH100);
    EXPECT_EQ(blocks % 2, 1);
    EXPECT_GE(int64_t{blocks} * kUpdateThreads, candidates);
  }
}

}  // namespace
}  // namespace rowpool::gpu

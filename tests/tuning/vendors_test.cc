#include <gtest/gtest.h>

#include <vector>

#include "gpu/tuning/backward.h"
#include "gpu/vendor/traits.h"

namespace rowpool::gpu {
namespace {

constexpr DeviceTraits kH100{32, 132, 2048, true, cuda_traits()};
constexpr DeviceTraits kMi300{64, 304, 2048, false, hip_traits()};

std::vector<int> update_rules(const VendorTraits& vendor) {
  return {vendor.tile_entries,       vendor.update_threads,   vendor.longest_for_group,
          vendor.longest_for_narrow, vendor.longest_for_warp, vendor.most_tiles_for_warp,
          vendor.sharing_blocks,     vendor.finishing_blocks};
}

TEST(VendorRules, NvidiasAreThoseThatWereMeasured) {
  EXPECT_EQ(update_rules(cuda_traits()), (std::vector{240, 128, 6, 15, 64, 24, 8, 4}));
  EXPECT_EQ(blocks_to_sort(1 << 20, 1, 0, kH100), 257);
  EXPECT_TRUE(cuda_traits().joins_sort_passes);
  EXPECT_EQ(choose_row_shares(528, 128, kH100).log2, 1);
  EXPECT_EQ(choose_row_shares(529, 128, kH100).log2, 0);
  EXPECT_EQ(choose_finishing_blocks(10'000, kH100), 527);
  EXPECT_EQ(choose_finishing_blocks(1 << 20, kH100), 8193);
  EXPECT_EQ(choose_sections(1056, 32, kH100).count, 4);
  EXPECT_EQ(choose_zeroing(1000, 128, kH100).rows_each, 128U);
}

TEST(VendorRules, AmdHasItsOwn) {
  EXPECT_EQ(update_rules(hip_traits()), (std::vector{224, 256, 12, 15, 128, 48, 6, 3}));
  EXPECT_EQ(choose_row_shares(912, 128, kMi300).log2, 1);
  EXPECT_EQ(choose_row_shares(913, 128, kMi300).log2, 0);
  EXPECT_EQ(choose_finishing_blocks(10'000, kMi300), 911);
  EXPECT_EQ(choose_finishing_blocks(1 << 20, kMi300), 4097);
  EXPECT_EQ(choose_sections(1216, 32, kMi300).count, 4);
  EXPECT_EQ(choose_zeroing(1000, 128, kMi300).rows_each, 256U);
}

TEST(VendorRules, AreOnesThatTheKernelsCanFollow) {
  for (const VendorTraits& vendor :
       {cuda_traits(), hip_traits(), maca_traits(), musa_traits(), corex_traits()}) {
    EXPECT_TRUE(vendor.update_threads == kLeastUpdateThreads || vendor.update_threads == kWindow);
    EXPECT_GT(vendor.tile_entries, kWindow - kLeastUpdateThreads);
    EXPECT_LT(vendor.longest_for_group, kWindow - vendor.tile_entries);
    EXPECT_LT(vendor.longest_for_narrow, kWindow - vendor.tile_entries);
    EXPECT_GT(vendor.longest_for_warp, vendor.longest_for_group);
    EXPECT_TRUE(vendor.sort_items == 8 || vendor.sort_items == 16);
    EXPECT_TRUE(vendor.widest_load == 4 || vendor.widest_load == 16);
    EXPECT_LE(vendor.widest_warp, kPoolThreads);
    EXPECT_GE(vendor.most_threads, kBlockThreads);
  }
}

// The share of a warp's lanes that hold a piece of some bag's row, in a batch that fills the
// device.
double busy_share(int32_t dim, int ids_per_bag, const DeviceTraits& device) {
  constexpr int32_t kBags = 1 << 21;
  const int pieces = ceil_div(dim, kServedColumns);
  const int lanes_log2 = row_lanes_log2(dim, kServedColumns, device.warp_size);
  const PoolTuning tuning =
      choose_pool_tuning({kBags, kBags, kBags * ids_per_bag, int64_t{1} << lanes_log2}, device);
  const int team_log2 = team_log2_for(lanes_log2, tuning, device.warp_size);
  const int rows_of_a_bag = smaller(1 << (team_log2 - lanes_log2), ids_per_bag);
  return 1.0 * (device.warp_size >> team_log2) * rows_of_a_bag * pieces / device.warp_size;
}

TEST(SixtyFourLanes, NarrowRowsFillTheWave) {
  for (const int32_t dim : {8, 16, 32, 64, 128, 256, 512}) {
    EXPECT_EQ(busy_share(dim, 20, kMi300), 1);
  }
  for (int32_t dim = 1; dim <= 512; ++dim) EXPECT_GT(busy_share(dim, 20, kMi300), 0.5) << dim;
  // In the update, a wave trains eight rows of dim 128 at once.
  EXPECT_EQ(kMi300.warp_size >> striped_lanes_log2(128, 4, kMi300.warp_size), 8);
}

TEST(SixtyFourLanes, OneIdBagsLeaveNoLaneIdleAndKeepSeveralRowsInFlight) {
  for (const int32_t dim : {32, 64, 128, 256, 512}) {
    EXPECT_EQ(busy_share(dim, 1, kMi300), 1) << dim;
    const int lanes_log2 = row_lanes_log2(dim, kServedColumns, kMi300.warp_size);
    const PoolShape shape{16384, 26 * 16384, 26 * 16384, int64_t{26} << lanes_log2};
    EXPECT_EQ(bags_per_group_of(lanes_log2, choose_pool_tuning(shape, kMi300)), kRowsInFlight);
  }
}

}  // namespace
}  // namespace rowpool::gpu

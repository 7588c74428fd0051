#include "gpu/tuning/rope.h"

#include <gtest/gtest.h>

#include <array>

namespace rowpool::gpu {
namespace {

constexpr DeviceTraits kH100{32, 132, 2048};

std::array<int32_t, 3> ends_of(const HeadUnits& units) {
  return {units.rotated, units.through_front, units.all};
}

TEST(HeadUnits, CoverTheRotatedSpanAndThenTheRest) {
  EXPECT_EQ(ends_of(cut_head(128, 0, 128, 2, false)), (std::array{8, 8, 8}));
  EXPECT_EQ(ends_of(cut_head(192, 128, 64, 2, false)), (std::array{4, 12, 12}));
  EXPECT_EQ(ends_of(cut_head(96, 2, 24, 4, false)), (std::array{3, 4, 13}));
  EXPECT_EQ(ends_of(cut_head(512, 0, 0, 2, false)), (std::array{0, 0, 32}));
}

TEST(HeadUnits, LeaveOutWhatStaysInPlace) {
  EXPECT_EQ(ends_of(cut_head(576, 512, 64, 2, true)), (std::array{4, 4, 4}));
  EXPECT_EQ(cut_head(128, 0, 0, 2, true).all, 0);
}

TEST(HeadUnits, AreWholeOnlyIfEveryRunIs) {
  EXPECT_TRUE(cut_head(80, 0, 32, 2, false).are_whole);
  EXPECT_FALSE(cut_head(96, 0, 24, 2, false).are_whole);
  EXPECT_FALSE(cut_head(72, 8, 64, 2, false).are_whole);
  EXPECT_TRUE(cut_head(72, 8, 64, 2, true).are_whole);
  EXPECT_FALSE(cut_head(68, 4, 64, 2, true).are_whole);
}

TEST(RopeForms, OddHeadsWithAFusionNeedTheGeneralOne) {
  EXPECT_EQ(joined(RopeForm::kAnyAngles, RopeForm::kAnyShape), RopeForm::kAnyShape);
  EXPECT_EQ(joined(RopeForm::kFused, RopeForm::kPlain), RopeForm::kFused);
  EXPECT_EQ(joined(RopeForm::kFused, RopeForm::kAnyShape), RopeForm::kGeneral);
  EXPECT_EQ(joined(RopeForm::kAnyShape, RopeForm::kFused), RopeForm::kGeneral);
}

TEST(RopeBatches, StaySmallForLongerWhereTheKernelForFewHeadsFits) {
  const auto is_small = [](int64_t tokens, bool fits_few_heads) {
    return is_small_rope(tokens * 40 * 8, fits_few_heads, kH100);
  };
  EXPECT_TRUE(is_small(422, false));
  EXPECT_FALSE(is_small(423, false));
  EXPECT_TRUE(is_small(2112, true));
  EXPECT_FALSE(is_small(2113, true));
}

TEST(RopeLanes, FitTheHeadUpToAWarp) {
  EXPECT_EQ(head_lanes_log2(cut_head(96, 0, 96, 2, false), kH100), 3);
  EXPECT_EQ(head_lanes_log2(cut_head(4096, 0, 4096, 2, false), kH100), 5);
}

TEST(RopeLanes, FillWholeWarpsOnlyWhereANormMayRun) {
  EXPECT_EQ(token_lanes(2, 3, RopeForm::kAnyAngles, kH100), 16U);
  EXPECT_EQ(token_lanes(2, 3, RopeForm::kFused, kH100), 32U);
  EXPECT_EQ(token_lanes(5, 3, RopeForm::kGeneral, kH100), 64U);
}

}  // namespace
}  // namespace rowpool::gpu

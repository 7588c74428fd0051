// How forward and RoPE divide their work at 64 lanes, as ROWPOOL_LOG tells it. The results are
// checked, so the blocks that are logged did all the work.

#include <cstdlib>
#include <string>
#include <vector>

#include "conformance/harness/rope_calls.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

constexpr int64_t kWarp = 64;
constexpr int64_t kWarpsPerBlock = 2;

class Launches : public testing::Test {
 protected:
  // The library reads it once.
  static void SetUpTestSuite() { setenv("ROWPOOL_LOG", "1", 1); }  // NOLINT(concurrency-mt-unsafe)

  static Device device() { return {ROWPOOL_BACKEND_GPU, 1, "emulator"}; }
  static Tester tester() { return Tester(device()).forward_only().row_alignment(16); }

  void run(const Tester& problem) {
    capture([&] { problem.check(); });
  }

  void run(const RopeProblem& problem) {
    capture([&] { check_rope(device(), problem); });
  }

  // A launch is logged as "emulator NAME: N blocks of M".
  [[nodiscard]] std::vector<std::string> kernels() const {
    std::vector<std::string> names;
    for (size_t at = log_.find(" blocks of "); at != std::string::npos;
         at = log_.find(" blocks of ", at + 1)) {
      const size_t end = log_.rfind(':', at);
      const size_t begin = log_.rfind(' ', end) + 1;
      names.push_back(log_.substr(begin, end - begin));
    }
    return names;
  }

  [[nodiscard]] int64_t number_before(const std::string& words) const {
    const size_t end = log_.find(' ' + words);
    return std::stoll(log_.substr(log_.rfind(' ', end - 1)));
  }

 private:
  void capture(const std::function<void()>& calls) {
    testing::internal::CaptureStderr();
    calls();
    log_ = testing::internal::GetCapturedStderr();
  }

  std::string log_;
};

using Names = std::vector<std::string>;

TEST_F(Launches, NarrowRowsPackSeveralBagsIntoAWarp) {
  constexpr int64_t kBags = 2048;
  constexpr int64_t kLength = 5;  // A group would take several shorter bags in turn.
  for (const rowpool_dtype type : kRowTypes) {
    SCOPED_TRACE(type);
    run(tester().table(50, 32, type).bags(Integers(kBags, kLength)));
    const int64_t lanes = type == ROWPOOL_FLOAT32 ? 8 : 4;
    EXPECT_EQ(number_before("lanes a row"), lanes);
    EXPECT_EQ(number_before("bags a warp"), kWarp / lanes);
    EXPECT_EQ(number_before("blocks\n"), kBags / (kWarp / lanes) / kWarpsPerBlock);
  }
}

TEST_F(Launches, LongBagsPackSeveralOfTheirRowsIntoAWarp) {
  constexpr int64_t kBags = 4;
  for (const rowpool_dtype type : kRowTypes) {
    SCOPED_TRACE(type);
    run(tester().table(50, 32, type).bags(Integers(kBags, 200)));
    EXPECT_EQ(number_before("rows of a bag at once"), type == ROWPOOL_FLOAT32 ? 8 : 16);
    EXPECT_EQ(number_before("bags a warp"), 1);
    EXPECT_EQ(number_before("blocks\n"), kBags / kWarpsPerBlock);
  }
}

TEST_F(Launches, CheckRemapAndLookupOfEveryFormatTakeOne) {
  Tester problem = tester().every_type(20, 24).remapped(40).bags({3, 0, 1});
  for (const rowpool_dtype output : {ROWPOOL_FLOAT16, ROWPOOL_INT8_BACK}) {
    run(problem.output(output).pooling(ROWPOOL_POOLING_SUM));
    EXPECT_EQ(kernels(), Names{"pool_bags"});
    run(problem.pooling(ROWPOOL_POOLING_NONE));
    EXPECT_EQ(kernels(), Names{"copy_rows"});
  }
}

TEST_F(Launches, MixedWidthsAndVeryLongBagsTakeOne) {
  run(tester().table(9, 4, ROWPOOL_INT2_FRONT).table(9, 600, ROWPOOL_FLOAT8).bags({1, 5000}));
  EXPECT_EQ(kernels(), Names{"pool_bags"});
}

TEST_F(Launches, BlocksTakeOneThatFollowsTheirBags) {
  constexpr int64_t kFeatures = 101;
  constexpr int64_t kMostBags = 4000;
  Integers sizes(kFeatures, 1);
  sizes[7] = kMostBags;
  run(tester()
          .table(9, 64)
          .features(std::vector<int32_t>(kFeatures, 0))
          .blocks(1, sizes)
          .bags({1}));
  EXPECT_EQ(kernels(), Names{"pool_bags"});
  const int64_t bags_a_tile = number_before("bags a tile");
  EXPECT_GE(bags_a_tile, kWarpsPerBlock * kWarp / 8);
  EXPECT_EQ(number_before("blocks\n"), ((kMostBags + kFeatures - 1) / bags_a_tile) + kFeatures);
}

TEST_F(Launches, ManyDimsWithoutPoolingTakeNoMoreBlocksThanOne) {
  Tester same = tester().pooling(ROWPOOL_POOLING_NONE).bags({30, 30});
  Tester mixed = same;
  for (int64_t dim = 1; dim <= 40; ++dim) {
    same.table(9, 40, ROWPOOL_INT8_BACK);
    mixed.table(9, dim, ROWPOOL_INT8_BACK);
  }
  run(same);
  const int64_t blocks = number_before("blocks of");
  run(mixed);
  EXPECT_EQ(kernels(), Names{"copy_rows"});
  EXPECT_EQ(number_before("blocks of"), blocks);
}

TEST_F(Launches, OnlyAnInt8OutputWiderThanAWarpTakesASecond) {
  run(tester().table(9, 8 * kWarp, ROWPOOL_INT4_FRONT).output(ROWPOOL_INT8_BACK).bags({2}));
  EXPECT_EQ(kernels(), Names{"pool_bags"});
  run(tester().table(9, (8 * kWarp) + 1, ROWPOOL_INT4_FRONT).output(ROWPOOL_INT8_BACK).bags({2}));
  EXPECT_EQ(kernels(), (Names{"pool_bags", "quantize_results"}));
}

TEST_F(Launches, AnEmptyBatchTakesNone) {
  run(tester().every_type(20, 1000).output(ROWPOOL_INT8_BACK).bags({}));
  EXPECT_EQ(kernels(), Names{});
}

RopeProblem decode_step() {
  RopeProblem problem = plain_rope(ROWPOOL_BFLOAT16, ROWPOOL_PAIRING_HALVES, 128, 128);
  problem.tensors = {{32, 128}, {8, 128}};
  problem.batch_size = 4;
  problem.length = 1;
  return problem;
}

TEST_F(Launches, ADecodeStepTakesTheKernelForFewHeads) {
  std::vector<RopeProblem> problems(8, decode_step());
  problems[1].pairing = ROWPOOL_PAIRING_ADJACENT;
  problems[1].table_dtype = ROWPOOL_BFLOAT16;
  problems[2].tensors.resize(1);
  problems[3] = in_place(problems[3]);
  problems[3].rotary_dim = 64;
  problems[4].of_inputs = Placement::packed(kSequenceAxis);
  problems[5].length = 2;
  problems[6].positions = {0, -1, 1, 2};
  problems[7].batch_size = 30;  // More lanes than the device holds at once.
  for (const RopeProblem& problem : problems) {
    run(problem);
    EXPECT_EQ(kernels(), Names{"rotate_few_heads"}) << problem;
  }
}

TEST_F(Launches, AnyOtherRopeTakesTheKernelForAll) {
  std::vector<RopeProblem> problems(9, decode_step());
  problems[0].inverse = true;
  problems[1] = with_frequencies(problems[1]);
  problems[2].form = PositionForm::kAbsent;
  problems[3].rotary_dim = 64;  // The rest of each head must be copied.
  problems[4].tensors.push_back({1, 128});
  problems[5].of_inputs = Placement::shifted(1);
  problems[6].length = 2;
  problems[6].of_outputs = Placement::gapped(kSequenceAxis, 8);
  problems[7].tensors.resize(1);
  problems[7].of_inputs = Placement::gapped(kSequenceAxis, int64_t{1} << 28);
  problems[8] = filling(device(), problems[8]);
  for (const RopeProblem& problem : problems) {
    run(problem);
    EXPECT_EQ(kernels(), Names{"rotate_heads"}) << problem;
  }
}

}  // namespace
}  // namespace conformance

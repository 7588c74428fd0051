#include "selftest/tests/program.h"

#include "conformance/harness/calls.h"
#include "conformance/harness/float64.h"

namespace selftest {
namespace {

TEST(Program, RunsTheFilteredCasesOnEachDevice) {
  for (const conformance::Device& device : conformance::all_devices()) {
    const std::string name = testing::PrintToString(device);
    const Ran ran = run_program("--device " + name + " --filter 'remapping.*' --seed=7");
    EXPECT_EQ(ran.status, 0);
    EXPECT_TRUE(ran.says("^Remapping +[1-9] +0 +0 +0 +0$"));
    EXPECT_FALSE(ran.says("^Renorm"));
    EXPECT_EQ(bool{ran.says("^Traits +1 +0 +0 +0 +0$")}, !device.is_cpu());
    EXPECT_TRUE(ran.says("^seed +7$"));
    EXPECT_TRUE(ran.says("^PASSED on " + name + "$"));
  }
}

TEST(Program, ListsTheCasesOfOneDevice) {
  const Ran ran = run_program("--list", "GTEST_FILTER=nothing");
  EXPECT_EQ(ran.status, 0);
  EXPECT_TRUE(ran.says("^Capture\\.AReplayFollowsNewIds.*0$"));
  EXPECT_FALSE(ran.says("/(emulator|cuda)1$"));
}

TEST(Program, DoesNotTakeTheCpuForAMissingCard) {
  auto info = conformance::sized<rowpool_backend_info>();
  if (rowpool_backend_query(ROWPOOL_BACKEND_GPU, &info) != ROWPOOL_OK ||
      std::string(info.name) != "cuda") {
    GTEST_SKIP() << "only CUDA's cards can be hidden";
  }
  const Ran ran = run_as_typed("--filter Remapping", "CUDA_VISIBLE_DEVICES=");
  EXPECT_EQ(ran.status, 2);
  EXPECT_TRUE(ran.says("no cuda device was found"));
}

TEST(Program, DoesNotPassIfEveryCaseWasSkipped) {
  for (const conformance::Device& device : conformance::all_devices()) {
    const std::string name = testing::PrintToString(device);
    const char* skipped = device.is_cpu() ? " --filter Capture." : " --filter AcrossThreadPools";
    const Ran ran = run_as_typed("--device " + name + skipped);
    EXPECT_EQ(ran.status, 2);
    EXPECT_TRUE(ran.says("^NOTHING RAN on " + name + "$"));
  }
}

TEST(Program, NamesABadOption) {
  for (const auto& [arguments, message] :
       {std::pair{"--frobnicate", "'--frobnicate' is not an option"},
        {"--seed", "--seed needs a value"},
        {"--filter --list", "--filter needs a value"},
        {"--seed -1", "--seed is '-1'"},
        {"--seed 4294967296", "--seed is '4294967296'"},
        {"--time-limit 0", "--time-limit is '0'"},
        {"--time-limit 1.5", "--time-limit is '1.5'"},
        {"--device abacus0", "--device is 'abacus0', but these were found: [a-z]+0"},
        {"--filter NoSuchCase", "--filter matches no case"}}) {
    const Ran ran = run_program(arguments);
    EXPECT_EQ(ran.status, 2) << arguments;
    EXPECT_TRUE(ran.says(message));
  }
}

TEST(Program, ProbesEachEmulatedVendor) {
  if (!conformance::all_devices().back().is_emulator()) GTEST_SKIP() << "it needs the emulator";
  const auto probe = [](const std::string& vendor) {
    const Ran ran = run_program("--filter Traits", "ROWPOOL_EMULATOR_VENDOR=" + vendor);
    EXPECT_EQ(ran.status, 0) << ran.output;
    return ran;
  };
  EXPECT_TRUE(probe("").says("^subnormals +yes \\(compiled: yes\\)$"));
  EXPECT_TRUE(probe("hip").says("^subnormals +no \\(compiled: not used\\)$"));
  EXPECT_TRUE(probe("maca").says("^lanes of a warp +64 \\(compiled: 64\\)$"));
  EXPECT_TRUE(probe("musa").says("^double +not tried"));
  EXPECT_TRUE(probe("corex").says("^bytes of a load +4 "));
}

TEST(Program, DoesNotCountARefusedTypeAsPassed) {
  const conformance::Device device = conformance::all_devices().back();
  const Ran ran = run_program("--filter Renorm.", "ROWPOOL_EMULATOR_VENDOR=musa");
  EXPECT_EQ(ran.status, 0);
  EXPECT_EQ(bool{ran.says("^partial: .*has no float64")},
            device.is_emulator() || !conformance::has_float64(device))
      << ran.output;
}

}  // namespace
}  // namespace selftest

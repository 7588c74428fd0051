#include "selftest/tests/program.h"

namespace selftest {
namespace {

// One case of RoPE, and a sound one that runs after it.
Ran run_with(const std::string& fault, const std::string& more = "") {
  return run_program(
      "--filter RandomProblems.Rope --filter Remapping.MayPrune " + more,
      "ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD='" FAULTY_PORT "' FAULTY_PORT=" + fault);
}

void expect_one_failure(const Ran& ran, const std::string& cause) {
  EXPECT_EQ(ran.status, 1);
  EXPECT_TRUE(ran.says("^FAILED RandomProblems.Rope.*" + cause));
  EXPECT_TRUE(ran.says("^Remapping +1 +0 +0 +0 +0$"));
  EXPECT_TRUE(ran.says("^all +[12] +0 +0 +0 +1$"));
  EXPECT_TRUE(ran.says("^FAILED on "));
}

TEST(FaultyPort, AnUnsupportedOperatorNeitherPassesNorFails) {
  const Ran ran = run_with("refuses");
  EXPECT_EQ(ran.status, 3);
  EXPECT_TRUE(ran.says("^all +[12] +0 +0 +1 +0$"));
  EXPECT_TRUE(ran.says("^unsupported: this port has no RoPE$"));
  EXPECT_TRUE(ran.says("^INCOMPLETE on "));
}

TEST(FaultyPort, AWrongResultFailsAndFollowsTheSeed) {
  const Ran ran = run_with("idles");
  expect_one_failure(ran, "");
  const auto problem_in = [](const Ran& run) {
    return run.output.substr(run.output.find("FAILED"));
  };
  EXPECT_EQ(problem_in(run_with("idles")), problem_in(ran));
  EXPECT_NE(problem_in(run_with("idles", "--seed 1")), problem_in(ran));
}

TEST(FaultyPort, ACrashKeepsTheReport) {
  const Ran ran = run_with("crashes");
  expect_one_failure(ran, "signal 6");
  EXPECT_TRUE(ran.says("^  last words$"));
}

TEST(FaultyPort, AnExitIsNotAPass) { expect_one_failure(run_with("exits"), "without an outcome"); }

TEST(FaultyPort, AHangKeepsTheReport) {
  expect_one_failure(run_with("hangs", "--time-limit 4"), "time limit");
}

}  // namespace
}  // namespace selftest

// Shows that the emulator holds a launch to the traits of ROWPOOL_EMULATOR_VENDOR, and tests the
// portable ways round what a vendor lacks.

#include <gtest/gtest.h>

#include <array>
#include <cfloat>
#include <cmath>
#include <random>
#include <vector>

#define ROWPOOL_VENDOR_HEADER "emulator/vendor.h"
#include "gpu/primitives/settings.h"
#include "gpu/primitives/wide_access.h"
#include "gpu/vendor/shuffled_votes.h"

namespace rowpool::gpu {
namespace {

constexpr int kThreads = 256;

template <class Args>
RuntimeStatus run(void (*kernel)(Args), const Args& args, uint32_t threads = kThreads) {
  return launch_kernel(kernel, 1, threads, false, nullptr, args);
}

template <class Args>
void do_nothing(Args /*args*/) {}

TEST(Limits, OnThreads) {
  EXPECT_EQ(run(do_nothing<int>, 0, kVendor.most_threads), emulator::Success);
  EXPECT_EQ(run(do_nothing<int>, 0, kVendor.most_threads + kThreads),
            emulator::ErrorInvalidConfiguration);
}

TEST(Limits, OnArguments) {
  visit_trait<&VendorTraits::most_argument_bytes>([](auto most) {
    using Fitting = std::array<char, decltype(most)::value>;
    using TooLarge = std::array<char, decltype(most)::value + 1>;
    EXPECT_EQ(run(do_nothing<Fitting>, Fitting{}), emulator::Success);
    EXPECT_EQ(run(do_nothing<TooLarge>, TooLarge{}), emulator::ErrorInvalidValue);
  });
}

template <size_t kBytes>
void share(bool one_more) {
  ROWPOOL_SHARED(std::array<char, kBytes> all);
  all[thread_index()] = 1;
  if (!one_more) return;
  ROWPOOL_SHARED(std::array<char, 1> more);
  more[0] = 1;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): it counts the macros in a lambda.
TEST(Limits, OnSharedMemory) {
  visit_trait<&VendorTraits::most_shared_bytes>([](auto most) {
    const auto kernel = share<decltype(most)::value>;
    EXPECT_EQ(run(kernel, false), emulator::Success);
    EXPECT_DEATH(run(kernel, true), "bytes of shared memory, but the vendor has");
  });
}

TEST(Limits, OnTheWidthOfLoads) {
  Word128 word{1, 2, 3, 4};  // NOLINT(misc-const-correctness): the kernel writes it.
  const auto portably = [](Word128* at) {
    const Words<4> words = load_wide<Mutable, 4>(reinterpret_cast<std::byte*>(at));
    if (thread_index() == 0) at->x = words.at[1] + words.at[3];
  };
  EXPECT_EQ(run<Word128*>(portably, &word), emulator::Success);
  EXPECT_EQ(word.x, 6U);
  const auto whole = [](Word128* at) { load_read_only(at); };
  if (kVendor.widest_load < 16) {
    EXPECT_DEATH(run<Word128*>(whole, &word), "a load of 16 bytes");
  } else {
    EXPECT_EQ(run<Word128*>(whole, &word), emulator::Success);
  }
}

TEST(Limits, OnSubnormalsInKernelsAlone) {
  const auto scale = [](volatile float* at) {
    if (thread_index() != 0) return;
    at[0] = at[0] * 0.5F;
    at[1] = at[1] * 0x1p100F;
  };
  std::array<float, 2> values = {FLT_MIN, 0x1p-140F};
  run<volatile float*>(scale, values.data());
  EXPECT_EQ(values[0], kVendor.keeps_subnormals ? 0x1p-127F : 0);
  EXPECT_EQ(values[1], kVendor.keeps_subnormals ? 0x1p-40F : 0);
  const volatile float on_host = FLT_MIN;
  EXPECT_NE(bit_cast<uint32_t>(on_host * 0.5F), 0U);
}

TEST(Limits, OnMappedMemory) {
  void* memory = nullptr;
  EXPECT_EQ(allocate_mapped(&memory, 8) == emulator::Success, kVendor.has_system_fence);
  free_mapped(memory);
}

TEST(WaysRound, VotesByShufflesAgreeWithTheWarpsOwn) {
  const auto count_differences = [](uint32_t* differences) {
    const auto mixed = static_cast<uint32_t>(thread_index()) * 0x9E3779B1U;
    for (const uint32_t byte : {0U, 255U, mixed >> 30, mixed >> 24}) {
      const Peers own = peers_of(byte, __FILE__);
      const Peers shuffled = shuffled_votes::peers_of(byte);
      if (own.before != shuffled.before || own.count != shuffled.count) ++*differences;
    }
    for (int voter = -1; voter < kThreads; voter += 16) {
      const bool holds = thread_index() == voter;
      const bool own = any_in_warp(holds, __FILE__);
      if (own != shuffled_votes::any_in_warp(holds)) ++*differences;
    }
  };
  uint32_t differences = 0;  // NOLINT(misc-const-correctness): the kernel writes it.
  EXPECT_EQ(run<uint32_t*>(count_differences, &differences), emulator::Success);
  EXPECT_EQ(differences, 0U);
}

TEST(WaysRound, ASettingIsRoundedWithoutDoubleArithmetic) {
  std::vector<double> settings = {0,           1,       1e-6,    1.0 / 3,     1 + 0x1p-24,
                                  1 + 0x3p-24, FLT_MIN, FLT_MAX, 2 - 0x1p-40, HUGE_VAL};
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int turn = 0; turn < 10000; ++turn) {
    settings.push_back(std::exp2(std::uniform_real_distribution<>(-126, 127)(random)));
  }
  const auto narrow = [](double value) { return nearest_float(bit_cast<uint64_t>(value)); };
  for (const double setting : settings) {
    ASSERT_EQ(narrow(setting), static_cast<float>(setting));
    ASSERT_EQ(bit_cast<uint32_t>(narrow(-setting)),
              bit_cast<uint32_t>(-static_cast<float>(setting)));
  }
  EXPECT_EQ(narrow(1e39), INFINITY);
  EXPECT_EQ(narrow(-DBL_MAX), -INFINITY);
  EXPECT_EQ(narrow(1e-38), 0);
  EXPECT_EQ(narrow(1e-300), 0);
  EXPECT_TRUE(std::isnan(narrow(NAN)));
}

}  // namespace
}  // namespace rowpool::gpu

// Shows that the emulator runs sound kernels right, and catches planted faults.

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <set>
#include <thread>
#include <vector>

#include "emulator/vendor.h"

namespace rowpool::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocks = 3;

using Kernel = void (*)(uint32_t*);
using Words = std::vector<uint32_t>;

int global_thread() { return (block_index() * kThreads) + thread_index(); }
int lane() { return thread_index() % warp_size(); }

class Emulator : public testing::TestWithParam<int> {
 protected:
  static int width() { return 32 << GetParam(); }

  // Gives the kernel one zeroed word for each thread.
  static Words run(Kernel kernel, bool early = false) {
    Words words(size_t{kBlocks} * kThreads);
    EXPECT_EQ(emulator::SetDevice(GetParam()), emulator::Success);
    EXPECT_EQ(launch_kernel(kernel, kBlocks, kThreads, early, nullptr, words.data()),
              emulator::Success);
    return words;
  }

  template <class Rule>
  static Words for_each_thread(const Rule& rule) {
    Words words;
    for (int thread = 0; thread < kBlocks * kThreads; ++thread) words.push_back(rule(thread));
    return words;
  }
};

INSTANTIATE_TEST_SUITE_P(, Emulator, testing::Values(0, 1, 2));

template <bool kWithBarrier>
void reverse_block(uint32_t* out) {
  ROWPOOL_SHARED(std::array<uint32_t, kThreads> staged);
  staged[thread_index()] = global_thread();
  if (kWithBarrier) sync_block();
  out[global_thread()] = staged[kThreads - 1 - thread_index()];
}

uint32_t reversed(int thread) { return thread ^ (kThreads - 1); }

TEST_P(Emulator, ShufflesWithinAWarp) {
  const Words sums = run([](uint32_t* out) {
    uint32_t sum = lane();
    for (int distance = 1; distance < warp_size(); distance *= 2) {
      sum += shuffle(sum, lane() ^ distance);
    }
    out[global_thread()] = sum + shuffle(global_thread(), 1);
  });
  EXPECT_EQ(sums, for_each_thread([](int thread) {
              return (width() * (width() - 1) / 2) + (thread / width() * width()) + 1;
            }));
}

TEST_P(Emulator, VotesAndCounts) {
  const Words results = run([](uint32_t* out) {
    const int vote = any_in_warp(thread_index() == 5) ? 1000 : 0;
    out[global_thread()] = vote + count_in_block(thread_index() % 4 == 0);
  });
  EXPECT_EQ(results, for_each_thread([](int thread) {
              return (thread % kThreads < width() ? 1000 : 0) + (kThreads / 4);
            }));
}

TEST_P(Emulator, FindsTheLanesWithTheSameByte) {
  const Words results = run([](uint32_t* out) {
    const Peers peers = peers_of(lane() % 4);
    out[global_thread()] = (1000 * peers.count) + peers.before;
  });
  EXPECT_EQ(results, for_each_thread([](int thread) {
              return (1000 * (width() / 4)) + (thread % width() / 4);
            }));
}

TEST_P(Emulator, LetsAWholeWarpLeaveEarly) {
  const Words results = run([](uint32_t* out) {
    if (thread_index() < warp_size()) return;
    out[global_thread()] = shuffle(7, 0);
  });
  EXPECT_EQ(results,
            for_each_thread([](int thread) { return thread % kThreads < width() ? 0 : 7; }));
}

TEST_P(Emulator, ShowsAMissingBarrier) {
  EXPECT_EQ(run(reverse_block<true>), for_each_thread(reversed));
  EXPECT_NE(run(reverse_block<false>), for_each_thread(reversed));
}

TEST_P(Emulator, ChangesTheOrderOfBlocksWarpsAndLanes) {
  std::set<uint32_t> blocks;
  std::set<uint32_t> warps;
  std::set<uint32_t> lanes;
  for (int launch = 0; launch < 100; ++launch) {
    const uint32_t first = run([](uint32_t* out) {
      if (atomic_add(out, 1) == 0) out[1] = global_thread();
    })[1];
    blocks.insert(first / kThreads);
    warps.insert(first % kThreads / width());
    lanes.insert(first % width());
  }
  EXPECT_EQ(blocks.size(), kBlocks);
  EXPECT_EQ(warps.size(), kThreads / width());
  EXPECT_GT(lanes.size(), 16);
}

TEST_P(Emulator, TakesLaunchesFromSeveralHostThreads) {
  const auto launch_often = [] {
    for (int launch = 0; launch < 20; ++launch) {
      EXPECT_EQ(run(reverse_block<true>), for_each_thread(reversed));
    }
  };
  std::thread other(launch_often);
  launch_often();
  other.join();
}

TEST_P(Emulator, RefusesAnEmptyGridAndAPartialWarp) {
  ASSERT_EQ(emulator::SetDevice(GetParam()), emulator::Success);
  EXPECT_EQ(emulator::Launch(0, kThreads, 0, false, [] {}), emulator::ErrorInvalidConfiguration);
  EXPECT_EQ(emulator::Launch(1, width() / 2, 0, false, [] {}), emulator::ErrorInvalidConfiguration);
}

void shuffle_in_both_branches(uint32_t* out) {
  if (lane() < 7) {
    out[0] = shuffle(1, 0);
  } else {
    out[1] = shuffle(2, 0);
  }
}

void leave_before_a_vote(uint32_t* out) {
  if (lane() != 3) out[0] = any_in_warp(true) ? 1 : 0;
}

void meet_at_two_barriers(uint32_t* out) {
  if (thread_index() < warp_size()) {
    sync_block();
  } else {
    out[0] = count_in_block(true);
  }
}

void leave_before_a_barrier(uint32_t* /*out*/) {
  if (thread_index() >= warp_size()) sync_block();
}

void load_misaligned(uint32_t* out) {
  out[0] = load_read_only(reinterpret_cast<const Word128*>(out + 2)).x;
}

void store_misaligned(uint32_t* out) {
  store_streaming(reinterpret_cast<Word64*>(out + 1), Word64{1, 2});
}

TEST_P(Emulator, StopsAtADivergentCollective) {
  EXPECT_DEATH(run(shuffle_in_both_branches), "divergence.*shuffle at .*emulator_test.*shuffle at");
  EXPECT_DEATH(run(leave_before_a_vote), "divergence.*vote.*has left");
  EXPECT_DEATH(run(meet_at_two_barriers), "divergence.*barrier.*barrier");
  EXPECT_DEATH(run(leave_before_a_barrier), "divergence.*has left.*barrier");
}

TEST_P(Emulator, StopsAtAMisalignedAccess) {
  EXPECT_DEATH(run(load_misaligned), "misaligned load of 16 bytes");
  EXPECT_DEATH(run(store_misaligned), "misaligned store of 8 bytes");
}

TEST_P(Emulator, StopsAnEarlyKernelThatDoesNotWait) {
  run([](uint32_t*) { wait_for_previous_kernel(); }, /*early=*/true);
  EXPECT_DEATH(run(reverse_block<true>, /*early=*/true), "never called wait_for_previous_kernel");
}

#ifdef __SANITIZE_ADDRESS__
TEST_P(Emulator, LetsTheSanitizerSeeAnOverrun) {
  EXPECT_DEATH(run([](uint32_t* out) { out[global_thread() + 1] = 1; }), "heap-buffer-overflow");
}
#endif

TEST(EmulatorFloats, RoundEveryFloat16ToNearestEven) {
  for (uint32_t bits = 0; bits < 0x7C00; ++bits) {
    const int exponent = static_cast<int>(bits >> 10);
    const float spacing = std::ldexp(1.0F, std::max(exponent, 1) - 25);
    const float value = static_cast<float>((bits & 0x3FF) + (exponent > 0 ? 0x400 : 0)) * spacing;
    const float tie = value + (spacing / 2);
    ASSERT_EQ(unpack_float16(bits, 0), value);
    ASSERT_EQ(unpack_float16((bits | 0x8000) << 16, 1), -value);
    ASSERT_EQ(pack_float16(value, -value), bits | ((bits | 0x8000) << 16));
    ASSERT_EQ(pack_float16(tie, 0), bits + (bits & 1));
    ASSERT_EQ(pack_float16(std::nextafter(tie, 0.0F), std::nextafter(tie, INFINITY)),
              bits | ((bits + 1) << 16));
  }
  EXPECT_EQ(pack_float16(INFINITY, -1e9F), 0xFC007C00);
  EXPECT_EQ(unpack_float16(0x7C00, 0), INFINITY);
  EXPECT_TRUE(std::isnan(unpack_float16(pack_float16(NAN, 0), 0)));
}

TEST(EmulatorFloats, RoundBFloat16TiesToEven) {
  EXPECT_EQ(pack_bfloat16(1 + 0x1p-8F, 1 + 0x3p-8F), 0x3F823F80);
  EXPECT_EQ(pack_bfloat16(-INFINITY, NAN), 0x7FFFFF80);
}

}  // namespace
}  // namespace rowpool::gpu

// Handles that several threads use at once. `make test-threads` runs this under ThreadSanitizer.

#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <fstream>
#include <functional>
#include <thread>
#include <vector>

#include "conformance/harness/tester.h"

namespace conformance {
namespace {

constexpr int kThreads = 3;

// Runs `work` on several threads, and `chore` over and over until they have finished.
void run_beside(const std::function<void()>& work, const std::function<void()>& chore) {
  std::atomic<int> running{kThreads};
  std::vector<std::thread> threads(kThreads);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      work();
      --running;
    });
  }
  do {
    chore();
    std::this_thread::yield();
  } while (running > 0);
  for (std::thread& thread : threads) thread.join();
}

// The first device of each back end.
std::vector<Device> first_devices() {
  std::vector<Device> devices;
  for (const Device& device : all_devices()) {
    if (device.index == 0) devices.push_back(device);
  }
  return devices;
}

// It comes first, so that the library's one-time set-up is shared too.
TEST(Threads, MakeAndDestroyHandlesAtOnce) {
  const auto look_up = [] {
    for (const Device& device : first_devices()) {
      Tester(device).table(9, 8).bags({2, 0, 1}).forward_only().check();
    }
  };
  run_beside(look_up, look_up);
}

TEST(Threads, ShareARecordOfRepairs) {
  constexpr int kCalls = 50;
  const Device device = first_devices().front();
  if (!device.is_cpu()) GTEST_SKIP() << "the conformance suite shares a GPU's record";
  const Tester tester = Tester(device).table(5, 4).bags({2}).repairing();
  const std::unique_ptr<Tables> tables = tester.make_tables(tester.make_steps());
  int64_t repairs = 0;
  run_beside(
      [&] {
        const Lookup lookup(*tables, {{1, 5}, {0, 2}});
        for (int call = 0; call < kCalls; ++call) EXPECT_EQ(lookup.forward(), ROWPOOL_OK);
      },
      [&] { repairs += tables->take_fault().count; });
  EXPECT_EQ(repairs + tables->take_fault().count, kThreads * kCalls);
}

TEST(Threads, LookUpWhileProfilesAreLoaded) {
  const std::string path = testing::TempDir() + "rowpool-threads-" + std::to_string(getpid());
  for (const Device& device : first_devices()) {
    const Tester tester = Tester(device).table(50, 40).bags({3, 600, 1, 0, 9}).inexact();
    const std::vector<Tester::Step> steps = tester.make_steps();
    const std::unique_ptr<Tables> tables = tester.make_tables(steps);
    const Values expected = forward(*tables, steps[0][0]);
    rowpool_context* context = tables->context.get();
    // Loading writes every setting, also those that it leaves to the rules.
    std::ofstream(path) << "rowpool-profile 1\nbackend " << device.backend_name << "\ndevice "
                        << rowpool_context_device_name(context) << "\nend\n";
    run_beside(
        [&] {
          for (int call = 0; call < 10; ++call) {
            EXPECT_TRUE(same_bits(forward(*tables, steps[0][0]), expected));
          }
        },
        [&] {
          for (const char* profile : {path.c_str(), static_cast<const char*>(nullptr)}) {
            EXPECT_EQ(rowpool_context_load_profile(context, profile),
                      device.is_cpu() ? ROWPOOL_UNSUPPORTED : ROWPOOL_OK);
          }
        });
  }
  std::remove(path.c_str());
}

}  // namespace
}  // namespace conformance

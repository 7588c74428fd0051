#include "emulator/grid.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <iostream>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>

#include "core/log.h"
#include "emulator/fiber.h"
#include "emulator/traits.h"

namespace rowpool::emulator {

Position position{};
Usage usage{};

namespace {

// Mostly a warp runs on to its next barrier, which gets it furthest ahead of the others.
constexpr uint32_t kCollectivesPerWarpChange = 16;

uint32_t seed() {
  const char* setting = std::getenv("ROWPOOL_EMULATOR_SEED");
  return setting == nullptr ? 1 : static_cast<uint32_t>(std::strtoul(setting, nullptr, 10));
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... message) {
  ((std::cerr << "emulator: ") << ... << message)
      << " (block " << position.block << " of " << position.grid.blocks << ", "
      << position.grid.threads << " threads, warps of " << position.grid.warp_size
      << ", ROWPOOL_EMULATOR_SEED=" << seed() << ")\n";
  std::abort();
}

// As operands and as results. Each fiber has its own mode, so the host's is left alone.
void flush_subnormals() {
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
  fail("flushing subnormals needs an x86-64 host");
#endif
}

// Where a thread has stopped, and what it brought.
struct Arrival {
  Stop stop;
  const char* file;
  int line;
  uint32_t value;
  int lane;
  uint32_t result;
};

bool same_place(const Arrival& a, const Arrival& b) {
  return a.stop == b.stop && a.line == b.line &&
         (a.file == b.file || std::strcmp(a.file, b.file) == 0);
}

std::ostream& operator<<(std::ostream& text, const Arrival& arrival) {
  if (arrival.stop == Stop::kExit) return text << "has left";
  constexpr std::array kNames = {"shuffle", "vote", "match", "barrier"};
  return text << "is at the " << kNames.at(static_cast<size_t>(arrival.stop)) << " at "
              << arrival.file << ':' << arrival.line;
}

class Scheduler {
 public:
  void run(const Grid& grid, const std::function<void()>& thread_body) {
    const std::scoped_lock lock(mutex_);
    while (fibers_.size() < static_cast<size_t>(grid.threads)) fibers_.emplace_back(serve);
    arrivals_.resize(grid.threads);
    thread_body_ = &thread_body;
    usage = {usage.launch + 1, 0, {}};
    std::vector<int> blocks(grid.blocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::shuffle(blocks.begin(), blocks.end(), random_);
    bool has_waited = false;
    for (const int block : blocks) {
      position = {grid, block, 0, false};
      release_all_warps();
      host_.switch_to(next_lane());
      has_waited |= position.has_waited;
    }
    const auto& loaded = usage.loaded_bytes;
    log_line("emulator bytes loaded: ", loaded[0], " by 1, ", loaded[1], " by 2, ", loaded[2],
             " by 4, ", loaded[3], " by 8, ", loaded[4], " by 16");
    if (grid.early && !has_waited) {
      fail("a kernel was launched early, but never called wait_for_previous_kernel()");
    }
  }

  uint32_t meet(const Arrival& arrival) {
    const int thread = position.thread;
    arrivals_[thread] = arrival;
    Fiber& next = lanes_left_ > 0 || finish_round() ? next_lane() : host_;
    fibers_[thread].switch_to(next);
    return arrivals_[thread].result;
  }

 private:
  // A fiber serves the same thread of every block.
  [[noreturn]] static void serve();

  void release_all_warps() {
    ready_warps_.resize(position.grid.threads / position.grid.warp_size);
    std::iota(ready_warps_.begin(), ready_warps_.end(), 0);
    start_round(/*change_warp=*/true);
  }

  // In a round, each lane of the last ready warp runs to its next stop.
  void start_round(bool change_warp) {
    if (change_warp) std::swap(ready_warps_[random_() % ready_warps_.size()], ready_warps_.back());
    lanes_left_ = position.grid.warp_size;
    lane_ = random_();
    lane_stride_ = random_() | 1;  // Odd, so it visits every lane.
  }

  Fiber& next_lane() {
    const int width = position.grid.warp_size;
    --lanes_left_;
    lane_ += lane_stride_;
    position.thread = (ready_warps_.back() * width) + static_cast<int>(lane_ & (width - 1));
    return fibers_[position.thread];
  }

  // Returns false when the block has finished.
  bool finish_round() {
    const int width = position.grid.warp_size;
    const int first = ready_warps_.back() * width;
    const Stop stop = resolve(first, width);
    if (stop < Stop::kBarrier) {
      start_round(random_() % kCollectivesPerWarpChange == 0);
      return true;
    }
    ready_warps_.pop_back();
    if (!ready_warps_.empty()) {
      start_round(/*change_warp=*/true);
      return true;
    }
    if (resolve(0, position.grid.threads) == Stop::kExit) return false;
    release_all_warps();
    return true;
  }

  // Checks that `count` threads have stopped at one place, and gives them their results.
  Stop resolve(int first, int count) {
    Arrival* group = &arrivals_[first];
    uint32_t sum = 0;
    for (int index = 0; index < count; ++index) {
      if (!same_place(group[0], group[index])) {
        fail("divergence: thread ", first, ' ', group[0], ", but thread ", first + index, ' ',
             group[index]);
      }
      sum += group[index].value;
    }
    if (group[0].stop == Stop::kMatch) {
      std::array<uint32_t, 256> seen{};
      for (int lane = 0; lane < count; ++lane) group[lane].result = seen[group[lane].value]++;
      for (int lane = 0; lane < count; ++lane) group[lane].result |= seen[group[lane].value] << 16;
      return Stop::kMatch;
    }
    const bool is_shuffle = group[0].stop == Stop::kShuffle;
    for (int index = 0; index < count; ++index) {
      // Devices wrap the lane, too.
      group[index].result = is_shuffle ? group[group[index].lane & (count - 1)].value : sum;
    }
    return group[0].stop;
  }

  std::mutex mutex_;
  std::mt19937 random_{seed()};
  Fiber host_;
  std::deque<Fiber> fibers_;
  std::vector<Arrival> arrivals_;
  const std::function<void()>* thread_body_ = nullptr;
  std::vector<int> ready_warps_;
  int lanes_left_ = 0;
  uint32_t lane_ = 0;
  uint32_t lane_stride_ = 1;
};

Scheduler& scheduler() {
  static Scheduler instance;
  return instance;
}

void Scheduler::serve() {
  if (!traits().keeps_subnormals) flush_subnormals();
  for (;;) {
    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): a fiber only runs during a launch.
    (*scheduler().thread_body_)();
    scheduler().meet({Stop::kExit, "", 0, 0, 0, 0});
  }
}

}  // namespace

void run_grid(const Grid& grid, const std::function<void()>& thread_body) {
  scheduler().run(grid, thread_body);
}

uint32_t meet(Stop stop, uint32_t value, int lane, const char* file, int line) {
  return scheduler().meet({stop, file, line, value, lane, 0});
}

void claim_shared(size_t bytes) {
  usage.shared_bytes += bytes;
  if (usage.shared_bytes > traits().most_shared_bytes) {
    fail(usage.shared_bytes, " bytes of shared memory, but the vendor has ",
         traits().most_shared_bytes);
  }
}

void check_vector_load(size_t bytes) {
  if (bytes > static_cast<size_t>(traits().widest_load)) {
    fail("a load of ", bytes, " bytes, but the vendor's widest has ", traits().widest_load);
  }
}

void fail_misaligned(const char* access, const void* at, size_t bytes) {
  fail("misaligned ", access, " of ", bytes, " bytes at ", at, " by thread ", position.thread);
}

}  // namespace rowpool::emulator

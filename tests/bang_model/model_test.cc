// The model catches each kind of fault: in small kernels, and planted in the real index_select.

#include <bang.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core.h"

namespace {

// What is planted in the kernel below, and what it did.
struct Spy {
  int dropped_sync = -1;  // Counted in each task.
  int extra_gathered_bytes = 0;
  int syncs = 0;
  int task = -1;
  int gathers = 0;
} spy;

void planted_sync() {
  if (std::exchange(spy.task, taskId) != taskId) spy.syncs = 0;
  if (spy.syncs++ != spy.dropped_sync) __sync();
}

void planted_gather(void* to, const void* base, const uint32_t* offsets, uint32_t bytes,
                    mluMemcpyDirection_t direction, int stride, int count) {
  ++spy.gathers;
  __gather_async(to, base, offsets, bytes, direction, stride + spy.extra_gathered_bytes, count);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,bugprone-suspicious-include)
#define __sync planted_sync
#define __gather_async planted_gather
#include "bang/faults.cc"
#include "bang/gather.cc"
#undef __sync
#undef __gather_async
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,bugprone-suspicious-include)

namespace rowpool::bang {
namespace {

using Bytes = std::vector<std::byte>;

alignas(kVectorAlignment) float on_chip[1 << 17];
constexpr int kOnChip = 1024;
constexpr int kCores = bang_model::kClusters * bang_model::kCoresPerCluster;

// What the model says of a kernel, or nothing if it has no fault.
std::string verdict_on(const std::function<void()>& kernel,
                       cnrtFunctionType_t type = cnrtFuncTypeBlock, size_t floats = kOnChip) {
  bang_model::launch({4, 2, 1}, type, nullptr,
                     {reinterpret_cast<std::byte*>(on_chip), floats * sizeof(float)}, kernel);
  const cnrtRet_t status = cnrtGetLastError();
  return status == cnrtSuccess ? "" : cnrtGetErrorStr(status);
}

void expect_caught(const char* words, const std::function<void()>& kernel) {
  const std::string verdict = verdict_on(kernel);
  EXPECT_NE(verdict.find(words), std::string::npos)
      << "expected: " << words << "; got: " << verdict;
}

class Model : public testing::Test {
 protected:
  Model() { spy = {}; }

  std::vector<float> off_chip = std::vector<float>(kOnChip + 1, 3);
  float* far = off_chip.data();
};

TEST_F(Model, CatchesNramOverflows) {
  EXPECT_EQ(verdict_on([&] { __memcpy(on_chip, far, 4 * kOnChip, GDRAM2NRAM); }), "");
  expect_caught("NRAM overflow", [&] { __memcpy(on_chip, far, (4 * kOnChip) + 1, GDRAM2NRAM); });
  expect_caught("NRAM overflow", [&] { __memcpy(on_chip, far, 4, GDRAM2NRAM, 4096, 4, 1); });
  expect_caught("NRAM overflow", [] { __bang_write_value(on_chip + 64, kOnChip, 0); });
  constexpr size_t kMost = bang_model::kUsableNramBytes / sizeof(float);
  EXPECT_EQ(verdict_on([] {}, cnrtFuncTypeBlock, kMost), "");
  EXPECT_EQ(verdict_on([] {}, cnrtFuncTypeBlock, kMost + 1).find("NRAM overflow"), 0);
}

TEST_F(Model, CatchesMissingSyncs) {
  expect_caught("still writing", [&] {
    __memcpy_async(on_chip, far, 256, GDRAM2NRAM);
    __bang_add(on_chip + 64, on_chip, on_chip, 64);
  });
  expect_caught("still reading", [&] {
    __memcpy_async(far, on_chip, 256, NRAM2GDRAM);
    __bang_write_value(on_chip, 64, 0);
  });
  expect_caught("a vector call may still use", [&] {
    __bang_write_value(on_chip, 64, 0);
    __memcpy_async(far, on_chip, 256, NRAM2GDRAM);
  });
  expect_caught("ended during a copy", [&] { __memcpy_async(far, on_chip, 4, NRAM2GDRAM); });
}

TEST_F(Model, CompletesACopyOnlyAtItsSync) {
  const auto kernel = [&] {
    on_chip[0] = 5;
    on_chip[64] = 7;
    far[1] = 0;
    __memcpy_async(on_chip, far, 4, GDRAM2NRAM);
    __memcpy_async(far + 1, on_chip + 64, 4, NRAM2GDRAM);
    __sync_compute();
    EXPECT_TRUE(std::isnan(on_chip[0]));
    EXPECT_EQ(far[1], 0);
    __sync();
    EXPECT_EQ(on_chip[0], 3);
    EXPECT_EQ(far[1], 7);
  };
  EXPECT_EQ(verdict_on(kernel), "");
}

TEST_F(Model, CatchesBadVectors) {
  expect_caught("not aligned", [] { __bang_write_value(on_chip + 16, 64, 0); });
  expect_caught("multiple of 64", [] { __bang_write_value(on_chip, 32, 0); });
  expect_caught("multiple of 64", [] { __bang_write_value(on_chip, 0, 0); });
  expect_caught("not in NRAM", [&] { __bang_add(on_chip, on_chip, far, 64); });
  expect_caught("overlap", [] { __bang_add(on_chip + 32, on_chip, on_chip, 64); });
  expect_caught("cycles", [] { __bang_cycle_mul(on_chip, on_chip, on_chip + 512, 192, 128); });
}

TEST_F(Model, CatchesBadCopies) {
  expect_caught("names GDRAM", [] { __memcpy(on_chip, on_chip + 64, 4, GDRAM2NRAM); });
  expect_caught("names GDRAM", [] { __memcpy(on_chip, on_chip + 64, 4, NRAM2GDRAM); });
  expect_caught("not in NRAM", [&] { __memcpy(far, on_chip, 4, NRAM2NRAM); });
  expect_caught("no bytes", [&] { __memcpy(on_chip, far, 0, GDRAM2NRAM); });
  expect_caught("segments is out", [&] { __memcpy(on_chip, far, 1, GDRAM2NRAM, 1, 0, -1); });
  expect_caught("segments is out", [&] { __memcpy(on_chip, far, 1, GDRAM2NRAM, 1, 0, 65536); });
  expect_caught("segments overlap", [&] { __memcpy(on_chip, far, 8, GDRAM2NRAM, 4, 8, 1); });
}

TEST_F(Model, CatchesBadGathers) {
  alignas(kGatherAlignment) const float source[2] = {};
  const auto gather = [&](const float* base, uint32_t offset) {
    auto* offsets = reinterpret_cast<uint32_t*>(on_chip + 64);
    offsets[0] = offset;
    __gather_async(on_chip, base, offsets, 4, GDRAM2NRAM, 4, 1);
    __sync();
  };
  EXPECT_EQ(verdict_on([&] { gather(source, 4); }), "");
  expect_caught("aligned to 64", [&] { gather(source + 1, 0); });
  expect_caught("32-bit offsets", [&] { gather(source, kGatherReach - 3); });
}

TEST_F(Model, RunsTheMemoryCoresOfAUnionWithoutNram) {
  int memory_cores = 0;
  EXPECT_EQ(verdict_on([&] { memory_cores += __is_mpu() ? 1 : 0; }, cnrtFuncTypeUnion1), "");
  EXPECT_EQ(memory_cores, 2);
  EXPECT_EQ(verdict_on([] { __bang_write_value(on_chip, 64, 0); }, cnrtFuncTypeUnion1),
            "the memory core has no NRAM");
}

TEST_F(Model, RunsEachTaskOnceInAChangingOrder) {
  std::vector<std::vector<int>> orders(5);
  for (std::vector<int>& order : orders) {
    EXPECT_EQ(verdict_on([&] { order.push_back(taskId); }), "");
    const std::vector<int> all = {0, 1, 2, 3, 4, 5, 6, 7};
    EXPECT_TRUE(std::is_permutation(order.begin(), order.end(), all.begin(), all.end()));
  }
  EXPECT_LT(std::count(orders.begin(), orders.end(), orders[0]), 5);
}

TEST_F(Model, RemembersAWaitForAQueue) {
  EXPECT_NE(cnrtQueueSync(nullptr), cnrtSuccess);
  expect_caught("waited for a queue", [] {});
  EXPECT_NE(cnrtSyncDevice(), cnrtSuccess);
  expect_caught("waited for every queue", [] {});
}

// Runs the library's kernel. Returns its error, or nothing.
std::string select(const std::byte* input, int64_t row_stride, const std::vector<int32_t>& ids,
                   Bytes& output, std::optional<Conversion> conversion = {}) {
  const int each = conversion ? element_bytes(conversion->from) : 1;
  const auto count = static_cast<int32_t>(ids.size());
  const auto bytes = static_cast<int64_t>(output.size()) / count;
  const Selection selection{input, output.data(),         {ids.data(), false}, 1,
                            1,     bytes / each,          INT32_MAX,           count,
                            each,  {0, row_stride, each}, {0, bytes, each}};
  const Card card(0);
  try {
    launch_gather({&selection, 1, {}, conversion, nullptr, ROWPOOL_OPERATOR_INDEX_SELECT},
                  Queue(card, nullptr));
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), ROWPOOL_DEVICE_ERROR);
    return error.what();
  }
  return "";
}

// Each core has five tiles.
class PlantedFault : public Model {
 protected:
  static constexpr int kRowBytes = SelectRows::kTileBytes / 2;
  static constexpr int kRows = kCores * 5 * 2;
  static constexpr int kSyncs = 7;

  PlantedFault() {
    std::iota(ids.begin(), ids.end(), 0);
    for (size_t at = 0; at < input.size(); ++at) input[at] = static_cast<std::byte>(at % 61);
  }

  // It scales by 1, so that each tile is computed on. The bytes make only finite floats.
  std::string run() {
    return select(input.data(), kRowBytes, ids, output,
                  Conversion{FloatType::kFloat32, FloatType::kFloat32, 1});
  }

  Bytes input = Bytes(size_t{kRows} * kRowBytes);
  Bytes output = Bytes(input.size());
  std::vector<int32_t> ids = std::vector<int32_t>(kRows);
};

TEST_F(PlantedFault, NoneIsFoundInTheKernelAsItIs) {
  EXPECT_EQ(run(), "");
  EXPECT_TRUE(output == input);
  EXPECT_EQ(spy.syncs, kSyncs);
}

TEST_F(PlantedFault, EachMissingSyncIsCaught) {
  for (int sync = 0; sync < kSyncs; ++sync) {
    spy = {sync};
    EXPECT_NE(run().find("missing sync"), std::string::npos) << "sync " << sync;
  }
}

TEST_F(PlantedFault, AnNramOverflowIsCaught) {
  spy.extra_gathered_bytes = kNramBytes;
  EXPECT_NE(run().find("NRAM overflow"), std::string::npos);
}

// Each core's tile holds the first and the last row of a table.
class GatherLimit : public Model {
 protected:
  static constexpr int64_t kRowBytes = 64;
  static constexpr size_t kBytes = size_t{1} << 33;

  std::shared_ptr<void> pages{mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
                              [](void* at) { munmap(at, kBytes); }};
  std::byte* table = static_cast<std::byte*>(pages.get());

  // Whether each distance from the first row to the last is within a gather's reach.
  static std::vector<std::pair<int64_t, bool>> distances(int64_t slack) {
    const int64_t most = kGatherReach - kRowBytes - slack;
    return {{most, true}, {most + 1, false}, {2 * kGatherReach, false}};
  }

  [[nodiscard]] Bytes mark_rows(int64_t distance) const {
    std::fill_n(table, kRowBytes, std::byte{1});
    std::fill_n(table + distance, kRowBytes, std::byte{2});
    Bytes both(kRowBytes, std::byte{2});
    both.resize(2 * kRowBytes, std::byte{1});
    spy = {};
    return both;
  }
};

TEST_F(GatherLimit, ASelectionGathersOnlyWithinIt) {
  for (const auto& [distance, is_in_reach] : distances(/*slack=*/kGatherAlignment)) {
    const Bytes both = mark_rows(distance);
    std::vector<int32_t> ids;
    Bytes expected;
    for (int core = 0; core < kCores; ++core) {
      ids.insert(ids.end(), {1, 0});
      expected.insert(expected.end(), both.begin(), both.end());
    }
    Bytes output(expected.size());
    EXPECT_EQ(select(table, distance, ids, output), "");
    EXPECT_TRUE(output == expected) << distance;
    EXPECT_EQ(spy.gathers, is_in_reach ? kCores : 0) << distance;
  }
}

TEST_F(GatherLimit, ATablesRowsAreGatheredOnlyWithinIt) {
  for (const auto& [distance, is_in_reach] : distances(/*slack=*/0)) {
    const Bytes both = mark_rows(distance);
    const std::byte* last = table + distance;
    const auto kernel = [&] {
      auto& rows = *reinterpret_cast<ScatteredRows<256, 16>*>(on_chip);
      rows.place(0, last);
      rows.place(1, table);
      rows.start_loading(2, kRowBytes, kRowBytes);
      wait_for_all();
      EXPECT_TRUE(std::equal(both.begin(), both.end(), rows.data));
    };
    EXPECT_EQ(verdict_on(kernel), "");
    EXPECT_EQ(spy.gathers > 0, is_in_reach) << distance;
  }
}

}  // namespace
}  // namespace rowpool::bang

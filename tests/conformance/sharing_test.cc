// Batches that are large enough for the CPU to cut into tasks, windows and segments.

#include <algorithm>
#include <numeric>
#include <utility>

#include "conformance/harness/quantize_calls.h"
#include "conformance/harness/rope_calls.h"
#include "conformance/harness/selection.h"
#include "conformance/harness/spoilers.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

std::vector<Device> cpus() {
  std::vector<Device> devices = all_devices();
  devices.erase(std::remove_if(devices.begin(), devices.end(),
                               [](const Device& device) { return !device.is_cpu(); }),
                devices.end());
  return devices;
}

using Sharing = OnEveryDevice;
INSTANTIATE_TEST_SUITE_P(, Sharing, testing::ValuesIn(cpus()), testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Sharing);

int64_t most_tasks = 0;

void counted_in_reverse(void* /*pool*/, int64_t count, void (*task)(void*, int64_t), void* data) {
  most_tasks = std::max(most_tasks, count);
  for (int64_t index = count - 1; index >= 0; --index) task(data, index);
}

void counted_in_order(void* /*pool*/, int64_t count, void (*task)(void*, int64_t), void* data) {
  most_tasks = std::max(most_tasks, count);
  for (int64_t index = 0; index < count; ++index) task(data, index);
}

int64_t tasks_of(Tester tester) {
  most_tasks = 0;
  tester.thread_pool(counted_in_reverse).check();
  return most_tasks;
}

// Around a window of 512 ids and a cut after 1,024, with bags that span many tasks.
const Integers kLongBags = {5, 9000, 0, 512, 513, 1024, 1025, 2048, 3, 4097, 1};

TEST_P(Sharing, ASmallStepStaysOnTheCallingThread) {
  EXPECT_EQ(tasks_of(Tester(GetParam()).table(900, 64).table(9, 8).jagged(32, 10).adagrad()), 0);
}

TEST_P(Sharing, OneLongBagIsPooledByManyTasks) {
  EXPECT_GE(tasks_of(Tester(GetParam()).table(50, 128).bags({20'000}).forward_only()), 16);
}

TEST_P(Sharing, LongBagsOfEveryTypeAreJoined) {
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_MEAN}) {
    const Tester tester =
        Tester(GetParam()).pooling(pooling).bags(kLongBags).pruned(0.1).forward_only();
    Tester(tester).every_type(40, 70).remapped(60).weighted().check();
    Tester(tester).table(9, 40).table(30, 200, ROWPOOL_INT4_BACK).output(ROWPOOL_INT8_BACK).check();
    Tester(tester).table(9, 64).table(7, 24).blocks(2, {4, 7, 0}).output(ROWPOOL_FLOAT16).check();
  }
}

TEST_P(Sharing, ALongBagOfAnEmbeddingLeavesOutItsPadding) {
  for (const rowpool_dtype dtype : {ROWPOOL_FLOAT32, ROWPOOL_FLOAT64}) {
    Tester(GetParam())
        .table(6, 48, dtype)
        .pooling(ROWPOOL_POOLING_MEAN)
        .bags(kLongBags)
        .padding_id(2)
        .check_embedding();
  }
}

TEST_P(Sharing, ALongBagOfWideRowsIsSummedInStrips) {
  for (const int64_t dim : {1024, 1027, 2180}) {
    Tester(GetParam())
        .table(4, dim, ROWPOOL_FLOAT16)
        .table(4, dim, ROWPOOL_INT2_FRONT)
        .bags({520, 2})
        .check();
  }
}

TEST_P(Sharing, BadOffsetsAmongLongBagsAreFound) {
  for (const auto& [name, spoil] : offset_spoilers(ROWPOOL_INT64)) {
    SCOPED_TRACE(name);
    Tester tester = Tester(GetParam()).table(20, 32).bags(kLongBags).offsets(ROWPOOL_INT64);
    tester.spoil(spoil).check();
    tester.repairing().check();
  }
}

TEST_P(Sharing, ABadIdIsFoundAtEitherEndOfAWindow) {
  for (const int64_t position : {0, 511, 512, 575, 576, 2999}) {
    Tester(GetParam())
        .table(20'000, 16)
        .bags(Integers(375, 8))
        .forward_only()
        .spoil([&](Batch& batch) { batch.ids[position] = (int64_t{1} << 32) + 1; })
        .ids(ROWPOOL_INT64)
        .check();
  }
}

TEST_P(Sharing, TheFirstFaultIsNamedWhicheverTaskRunsFirst) {
  constexpr int64_t kCount = 1 << 17;
  const Selection selection{1, 3, 1, kCount};
  RopeProblem rotation{ROWPOOL_FLOAT32, ROWPOOL_PAIRING_HALVES, 2, {{1, 2}}, 1, kCount};
  rotation.table_dtype = ROWPOOL_FLOAT32;
  rotation.positions.resize(kCount);
  NewRows rows{Values(kCount, 1)};
  for (const int64_t position : {40'000, 40'001, 70'000, 130'000}) {
    rotation.positions[position] = -2;
    rows.values[position] = kNan;
  }
  Device device = GetParam();
  for (const rowpool_parallel_for pool : {counted_in_order, counted_in_reverse}) {
    device.parallel_for = pool;
    const auto expect_error = [](rowpool_status status, const char* words) {
      ASSERT_NE(status, ROWPOOL_OK);
      EXPECT_PRED_FORMAT2(testing::IsSubstring, words, rowpool_last_error());
      EXPECT_GE(std::exchange(most_tasks, 0), 4) << words;
    };
    const Tables tables(device, {{{kCount, 1, ROWPOOL_INT8_BACK}}});
    const Buffer input(device, selection.input_bytes());
    const Buffer ids(device, encode_integers(ROWPOOL_INT64, rotation.positions));
    const Buffer output(device, selection.output_bytes());
    most_tasks = 0;
    expect_error(index_select(tables, {selection.on(input.data(), ids.data(), output.data())}),
                 "at position 40000 ");
    expect_error(RopeCall(tables, rotation).run(), "of token 40000 ");
    expect_error(Quantization(tables, 0, rows).run(), "row 40000 ");
  }
}

TEST_P(Sharing, TheWeightsOfLongBagsInALargeTableGetTheirGradients) {
  Tester tester = Tester(GetParam()).table(20'000, 16).bags(kLongBags).weights_gradient();
  tester.weighted().pruned(0.1).pooling(ROWPOOL_POOLING_MEAN).check();
  tester.spoil([](Batch& batch) { batch.ids[517] = 20'000; }).check();
  tester.repairing().check();
}

TEST_P(Sharing, TablesAreGroupedApartWhateverTheOrderOfTheirFeatures) {
  const std::vector<std::vector<int32_t>> orders = {
      {0, 1, 2, 3, 4, 5}, {0, 0, 2, 1, 4, 5}, {5, 1, 2, 3, 4, 0}, {1, 3, 3, 2, 5, 5}};
  for (const std::vector<int32_t>& order : orders) {
    Tester tester(GetParam());
    tester.table(3000, 4).table(1, 4).table(70, 8).frozen().table(2048, 4).table(5, 4).table(9000,
                                                                                             4);
    tester.features(order)
        .id_counts({9000, 0, 300, 20'000, 1, 6000}, 50)
        .pruned(0.1)
        .adagrad()
        .check();
  }
}

TEST_P(Sharing, RunsOfEveryLengthCrossBlocksAndWindows) {
  Integers hits(1500, 1);
  std::iota(hits.begin() + 500, hits.begin() + 560, 1);
  hits[63] = hits[511] = 256;
  hits[1499] = 5000;
  for (const int pieces : {1, 2}) {
    Tester(GetParam())
        .table(1500, 20)
        .table(1500, 72, ROWPOOL_FLOAT16)
        .runs(hits)
        .pieces(pieces)
        .adagrad()
        .check();
  }
}

}  // namespace
}  // namespace conformance

// The bits depend on the live inputs only. The values here are inexact, so any change in the order
// of a sum shows.

#include <atomic>
#include <deque>
#include <thread>

#include "conformance/harness/rope_calls.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Repeatability);

using Change = std::function<void(Tester&)>;

// Short and long bags, short and long runs, several pieces, and no pooling.
std::vector<Tester> problems(const Device& device) {
  const Tester base = Tester(device).inexact().weighted().adagrad();
  return {
      Tester(base)
          .table(300, 32)
          .table(2, 8, ROWPOOL_FLOAT16)
          .table(50, 132, ROWPOOL_BFLOAT16)
          .jagged(60, 24)
          .steps(2),
      Tester(base)
          .table(20, 8)
          .table(200, 64)
          .bags({3, 4300, 0, 200})
          .pooling(ROWPOOL_POOLING_MEAN),
      Tester(base).table(6, 520).table(9, 7, ROWPOOL_FLOAT16).jagged(8, 50).pieces(2).pruned(0.1),
      Tester(base)
          .table(4, 16)
          .table(90, 16, ROWPOOL_BFLOAT16)
          .jagged(150, 9)
          .pooling(ROWPOOL_POOLING_NONE)
          .pieces(2)};
}

// Every row type, in short and long bags and without pooling, and rows wider than a warp covers.
std::vector<Tester> served_problems(const Device& device) {
  const Tester base = Tester(device).inexact().row_alignment(16);
  return {
      Tester(base).every_type(30, 32).remapped(50).jagged(6, 24).weighted(),
      Tester(base).every_type(30, 21).bags({3, 300}).pooling(ROWPOOL_POOLING_MEAN),
      Tester(base).every_type(30, 16).jagged(3, 3).pooling(ROWPOOL_POOLING_NONE),
      Tester(base).table(6, 1040, ROWPOOL_INT8_BACK).table(9, 8, ROWPOOL_INT2_FRONT).jagged(3, 40)};
}

void expect_same_bits(const std::vector<Tester>& originals, const std::vector<Change>& changes) {
  int problem = 0;
  for (const Tester& original : originals) {
    const Outcome expected = original.check();
    for (size_t index = 0; index < changes.size(); ++index) {
      SCOPED_TRACE(testing::Message() << "problem " << problem << ", change " << index);
      Tester changed = original;
      changes[index](changed);
      const Outcome outcome = changed.check();
      if (testing::Test::HasFailure()) return;
      EXPECT_TRUE(same_bits(outcome.outputs, expected.outputs));
      EXPECT_TRUE(same_bits(outcome.parameters, expected.parameters));
    }
    ++problem;
  }
}

TEST_P(Repeatability, AcrossReruns) {
  expect_same_bits(problems(GetParam()), std::vector<Change>(2, [](Tester&) {}));
}

// Each product is too small for a float32, so only the sign of the zero can differ.
TEST_P(Repeatability, AcrossAlignmentsOfASumThatUnderflows) {
  constexpr int64_t kLength = 64;
  const double tiny = round_to(ROWPOOL_FLOAT32, 1e-30);
  const Batch batch{Integers(kLength, 0), {0, kLength}, {}, Values(kLength, -tiny)};
  for (const int64_t dim : {4, 32, 260}) {
    const auto sum = [&](int64_t shift) {
      Layout layout;
      layout.storage_shift = shift;
      const Tables tables(GetParam(), {{{1, dim}}}, {}, layout);
      tables.write_rows(0, Values(dim, tiny));
      return forward(tables, batch);
    };
    const Values aligned = sum(0);
    EXPECT_EQ(aligned, Values(dim, 0));
    EXPECT_EQ(encode(ROWPOOL_FLOAT32, sum(1)), encode(ROWPOOL_FLOAT32, aligned)) << "dim " << dim;
  }
}

TEST_P(Repeatability, AcrossBufferCapacities) {
  expect_same_bits(problems(GetParam()), {[](Tester& tester) { tester.spare_ids(1); },
                                          [](Tester& tester) { tester.spare_ids(30001); }});
}

// A longer buffer makes the bags look longer to whatever chooses the launch.
TEST_P(Repeatability, AcrossCapacitiesInABatchThatFillsTheDevice) {
  const int64_t size = GetParam().resident_threads() / 8;
  for (const rowpool_dtype dtype : {ROWPOOL_FLOAT32, ROWPOOL_INT4_FRONT}) {
    Tester tester = Tester(GetParam()).table(3000, 64, dtype).jagged(size, 3).inexact().weighted();
    const Outcome expected = tester.check();
    for (const int64_t spare_per_bag : {4, 16}) {
      const Outcome outcome = tester.spare_ids(spare_per_bag * size).check();
      EXPECT_TRUE(same_bits(outcome.outputs, expected.outputs));
      EXPECT_TRUE(same_bits(outcome.parameters, expected.parameters));
    }
  }
}

// The capacity decides which hot rows one block finishes together.
TEST_P(Repeatability, AcrossCapacitiesOfHotRowsOfMixedDims) {
  const int64_t hits = GetParam().is_emulator() ? 700 : 3000;
  Tester tester = Tester(GetParam()).table(10, 4).table(10, 300).inexact().gradients().adagrad();
  const Outcome expected = tester.runs(Integers(GetParam().is_emulator() ? 3 : 10, hits)).check();
  const Outcome outcome = tester.spare_ids(GetParam().is_emulator() ? 300 : 70'000).check();
  EXPECT_TRUE(same_bits(outcome.outputs, expected.outputs));
  EXPECT_TRUE(same_bits(outcome.parameters, expected.parameters));
}

TEST_P(Repeatability, AcrossAlignmentsAndPlaces) {
  expect_same_bits(
      problems(GetParam()),
      {[](Tester& tester) { tester.storage_shift(1); },
       [](Tester& tester) { tester.table_gap(2).tables_reversed(); },
       [](Tester& tester) { tester.matrix_shift(1).matrix_gap(3); },
       [](Tester& tester) { tester.ids(ROWPOOL_INT32).offsets(ROWPOOL_INT32).batch_shift(1); }});
}

TEST_P(Repeatability, OfQuantizedRowsAcrossRerunsStridesPlacesAndCapacities) {
  expect_same_bits(
      served_problems(GetParam()),
      {[](Tester&) {}, [](Tester& tester) { tester.row_alignment(1); },
       [](Tester& tester) { tester.row_gap(1); }, [](Tester& tester) { tester.row_gap(4); },
       [](Tester& tester) { tester.storage_shift(1); },
       [](Tester& tester) { tester.table_gap(1).tables_reversed(); },
       [](Tester& tester) { tester.table_gap(2).matrix_shift(1).matrix_gap(3); },
       [](Tester& tester) { tester.ids(ROWPOOL_INT32).offsets(ROWPOOL_INT32).batch_shift(1); },
       [](Tester& tester) { tester.repairing(); }, [](Tester& tester) { tester.spare_ids(1); },
       [](Tester& tester) { tester.spare_ids(9001); }});
}

using Task = void (*)(void*, int64_t);

std::atomic<int64_t> tasks_run{0};

void in_reverse(void* /*pool*/, int64_t count, Task task, void* data) {
  tasks_run += count;
  for (int64_t index = count - 1; index >= 0; --index) task(data, index);
}

TEST_P(Repeatability, AcrossThreadPools) {
  if (!GetParam().is_cpu()) GTEST_SKIP() << "only the CPU takes a thread pool";
  for (const auto& testers : {problems(GetParam()), served_problems(GetParam())}) {
    expect_same_bits(testers, {[](Tester& tester) { tester.thread_pool(in_reverse); },
                               [](Tester& tester) { tester.thread_pool(on_five_threads); }});
  }

  Tester large = Tester(GetParam())
                     .table(5000, 64)
                     .table(2, 40, ROWPOOL_FLOAT16)
                     .jagged(4000, 30)
                     .inexact()
                     .adagrad();
  const Outcome expected = large.check();
  for (const rowpool_parallel_for pool : {in_reverse, on_five_threads}) {
    const Outcome outcome = large.thread_pool(pool).check();
    EXPECT_TRUE(same_bits(outcome.outputs, expected.outputs));
    EXPECT_TRUE(same_bits(outcome.parameters, expected.parameters));
  }
  EXPECT_GT(tasks_run, 1) << "the pool was not used";
}

void on_four_threads(const std::function<void(int)>& body) {
  std::vector<std::thread> threads(4);
  for (int index = 0; index < 4; ++index) threads[index] = std::thread(body, index);
  for (std::thread& thread : threads) thread.join();
}

TEST_P(Repeatability, WhileOtherThreadsTrainTheirOwnTables) {
  const Tester tester = problems(GetParam()).front();
  const Outcome expected = tester.check();
  on_four_threads([&](int index) {
    EXPECT_TRUE(same_bits(Tester(tester).plan_in_forward(index > 1).check().parameters,
                          expected.parameters));
  });
}

TEST_P(Repeatability, WhileOtherThreadsShareTheDescriptorAndTheRecord) {
  constexpr int kCalls = 5;
  const bool is_cpu = GetParam().is_cpu();
  const Tester tester = Tester(GetParam()).table(50, 40).bags({3, 600, 1, 0, 9}).inexact().steps(4);
  const std::vector<Tester::Step> steps = tester.make_steps();
  const std::unique_ptr<Tables> tables = tester.make_tables(steps);
  std::vector<Values> expected;
  expected.reserve(steps.size());
  for (const Tester::Step& step : steps) expected.push_back(forward(*tables, step[0]));

  std::atomic<int64_t> faults{0};
  on_four_threads([&](int index) {
    const std::shared_ptr<void> stream = GetParam().make_stream();
    Lookup good(*tables, steps[index][0]);
    Lookup bad(*tables, {{50 + index}, {0, 1}});
    good.stream = bad.stream = stream.get();
    for (int call = 0; call < kCalls; ++call) {
      EXPECT_EQ(good.forward(), ROWPOOL_OK);
      EXPECT_EQ(good.plan(), ROWPOOL_OK);
      EXPECT_EQ(bad.forward(), is_cpu ? ROWPOOL_BAD_INDEX : ROWPOOL_OK);
      EXPECT_TRUE(same_bits(good.output.read(), expected[index]));
      faults += tables->take_fault().count;
    }
  });
  EXPECT_EQ(faults + tables->take_fault().count, is_cpu ? 0 : 4 * kCalls);
}

TEST_P(Repeatability, WhileOtherThreadsPlanInForwardWithOneDescriptor) {
  const Tester tester = Tester(GetParam())
                            .table(50, 4)
                            .table(3, 8)
                            .bags({3, GetParam().is_emulator() ? 100 : 9000, 0, 9})
                            .inexact()
                            .adagrad()
                            .pieces(4)
                            .plan_in_forward();
  const Outcome expected = Tester(tester).plan_in_forward(false).check();
  const std::vector<Tester::Step> steps = tester.make_steps();
  const std::unique_ptr<Tables> tables = tester.make_tables(steps);
  std::deque<Lookup> lookups;
  std::vector<const Lookup*> pieces;
  for (const Batch& batch : steps[0]) pieces.push_back(&lookups.emplace_back(*tables, batch));
  on_four_threads([&](int index) {
    const std::shared_ptr<void> stream = GetParam().make_stream();
    lookups[index].stream = stream.get();
    for (int call = 0; call < 5; ++call) EXPECT_EQ(lookups[index].forward(), ROWPOOL_OK);
    GetParam().wait();
  });
  const Update update(*tables, pieces);
  require_ok(update.run());
  Values outputs;
  for (const Lookup& lookup : lookups) {
    const Values output = lookup.output.read();
    outputs.insert(outputs.end(), output.begin(), output.end());
  }
  EXPECT_TRUE(same_bits(outputs, expected.outputs));
  EXPECT_TRUE(same_bits(tables->read(), expected.parameters));
}

// Tables and frequencies, with and without the fusion, in heads of up to more than a warp.
std::vector<RopeProblem> rope_problems() {
  std::vector<RopeProblem> problems;
  int turn = 0;
  for_each_type_and_pairing([&](rowpool_dtype dtype, rowpool_pairing pairing) {
    const int64_t lane = 32 / bytes_of(dtype);
    const int64_t dim = (turn == 1 ? 130 : 4 + (turn % 3)) * lane;
    const rowpool_dtype cached = turn % 3 == 2 ? kCacheCodes[turn % 2] : dtype;
    problems.push_back(plain_rope(dtype, pairing, 4 * lane, 4 * lane));
    problems.push_back(fused_rope(dtype, pairing, dim, 4 * lane, cached));
    problems.back().length = 1;
    RopeProblem& computed = problems[problems.size() - (turn++ % 3 == 0 ? 1 : 2)];
    computed.table_dtype = 0;
    computed.amplitude = 1.1;
  });
  return problems;
}

TEST_P(Repeatability, OfRopeAcrossLayouts) {
  for (const RopeProblem& original : rope_problems()) {
    const RopeOutcome expected = check_rope(GetParam(), original);
    std::vector<RopeProblem> changed(6, original);
    changed[0] = in_place(original);
    changed[1].of_inputs = Placement::shifted(1);
    changed[2].of_outputs = changed[2].of_caches = Placement::gapped(kHeadAxis, 1);
    changed[3].of_inputs = changed[3].of_caches = Placement::ordered({0, 2, 1});
    changed[4].of_table = Placement::shifted(1);
    changed[4].list_shift = 1;
    changed[5].tensors.push_back({1, original.rotary_dim + 1, 1});
    for (size_t index = 0; index < changed.size() && !HasFailure(); ++index) {
      const RopeOutcome outcome = check_rope(GetParam(), changed[index]);
      for (size_t part = 0; part < expected.size(); ++part) {
        EXPECT_TRUE(same_bytes(outcome.at(part), expected[part]))
            << "in part " << part << " after change " << index << " to " << original;
      }
    }
  }
}

TEST_P(Repeatability, OfRopeAcrossBatchSizesAndThreadPools) {
  for (const RopeProblem& original : rope_problems()) {
    const bool is_fused = original.has_cache();
    // The widest would be slow anywhere, and half of the rest are enough for the emulator.
    const bool is_spare = is_fused == (original.pairing == ROWPOOL_PAIRING_ADJACENT);
    if (original.tensors[0].dim > 128 || (is_spare && GetParam().is_emulator())) continue;
    const RopeOutcome alone = check_rope(GetParam(), original);
    const RopeProblem large = filling(GetParam(), original);
    const RopeOutcome outcome = check_rope(GetParam(), large);
    for (size_t part = 0; part < outcome.size() && !HasFailure(); ++part) {
      Bytes first_tokens = outcome[part];
      first_tokens.resize(alone[part].size());
      EXPECT_TRUE(same_bytes(first_tokens, alone[part])) << "in part " << part << " of " << large;
    }
    if (!GetParam().is_cpu()) continue;
    Device device = GetParam();
    device.parallel_for = is_fused ? in_reverse : on_five_threads;
    EXPECT_TRUE(check_rope(device, large) == outcome) << large;
  }
}

}  // namespace
}  // namespace conformance

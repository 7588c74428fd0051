// Back ends, contexts, fault records, and the lifetimes of handles.

#include <algorithm>
#include <array>
#include <thread>

#include "api/refusals.h"
#include "conformance/harness/gradient_calls.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Handles);

TEST(Library, HasAThreePartVersion) {
  const std::string version = rowpool_version();
  EXPECT_EQ(std::count(version.begin(), version.end(), '.'), 2) << version;
  EXPECT_EQ(version.find_first_not_of("0123456789."), std::string::npos) << version;
}

TEST(Library, KnowsWhichBackEndsItHas) {
  auto info = sized<rowpool_backend_info>();
  EXPECT_INVALID(rowpool_backend_query(7, &info), "backend is 7");
  for (const rowpool_backend backend : {ROWPOOL_BACKEND_CPU, ROWPOOL_BACKEND_GPU}) {
    const rowpool_status status = rowpool_backend_query(backend, &info);
    if (status == ROWPOOL_OK) {
      EXPECT_EQ(std::string(info.name) == "cpu", backend == ROWPOOL_BACKEND_CPU);
      EXPECT_STRNE(info.targets, "");
      // Otherwise the suites would pass without running a kernel.
      EXPECT_TRUE(std::string(info.name) != "emulator" || info.num_devices == 3);
    } else {
      EXPECT_UNSUPPORTED(status, "no ", backend == ROWPOOL_BACKEND_CPU ? "CPU" : "GPU",
                         " back end");
    }
  }
}

TEST(Library, KeepsAnErrorForEachThread) {
  EXPECT_INVALID(rowpool_backend_query(7, nullptr), "backend is 7");
  std::thread([] {
    EXPECT_STREQ(rowpool_last_error(), "");
    EXPECT_INVALID(rowpool_backend_query(8, nullptr), "backend is 8");
  }).join();
  EXPECT_INVALID(ROWPOOL_INVALID_ARGUMENT, "rowpool_backend_query: backend is 7");
}

TEST(Library, TakesNullHandlesWhereThereIsNoStatus) {
  rowpool_context_destroy(nullptr);
  rowpool_faults_destroy(nullptr);
  rowpool_tables_destroy(nullptr);
  EXPECT_STREQ(rowpool_context_device_name(nullptr), "");
}

TEST_P(Handles, BackendQuery) {
  expect_sized_output<rowpool_backend_info>("info", [](rowpool_backend_info* info) {
    return rowpool_backend_query(GetParam().backend, info);
  });
}

TEST_P(Handles, ContextCreate) {
  const std::shared_ptr<rowpool_context> valid = make_context(GetParam());
  EXPECT_STRNE(rowpool_context_device_name(valid.get()), "");
  const auto create = [&](const rowpool_context_options* options) {
    rowpool_context* context = valid.get();
    const rowpool_status status = rowpool_context_create(options, &context);
    EXPECT_EQ(context == nullptr, status != ROWPOOL_OK);
    if (status == ROWPOOL_OK) rowpool_context_destroy(context);
    return status;
  };
  rowpool_context_options options{sizeof(options), GetParam().backend, GetParam().index, nullptr,
                                  nullptr};
  const auto call = [&] { return create(&options); };
  expect_sized_input("options", options, create);
  EXPECT_INVALID(rowpool_context_create(&options, nullptr), "context is NULL");
  EXPECT_INVALID(with(options.backend, -1, call), "backend is -1");
  EXPECT_INVALID(with(options.device, -1, call), "device is -1");
  EXPECT_INVALID(with(options.device, 99, call), "device is 99");
}

TEST_P(Handles, FaultRecords) {
  const Tables tables(GetParam(), {{{1, 1}}});
  rowpool_faults* faults = tables.faults.get();
  EXPECT_INVALID(rowpool_faults_create(nullptr, &faults), "context is NULL");
  EXPECT_EQ(faults, nullptr);
  EXPECT_INVALID(rowpool_faults_create(tables.context.get(), nullptr), "faults is NULL");
  for (const auto report : {rowpool_faults_poll, rowpool_faults_take}) {
    auto fault = sized<rowpool_fault>();
    fault.count = 3;
    EXPECT_INVALID(report(nullptr, &fault), "faults is NULL");
    EXPECT_EQ(fault.count, 3);
    expect_sized_output<rowpool_fault>(
        "fault", [&](rowpool_fault* to) { return report(tables.faults.get(), to); });
  }
}

TEST_P(Handles, ARefusedTakeLosesNoFault) {
  if (GetParam().is_cpu()) GTEST_SKIP() << "a CPU records only repairs";
  const Tables tables(GetParam(), {{{1, 1}}});
  EXPECT_EQ(forward(tables, {{5}, {0, 1}}), Values{0});
  rowpool_fault unsized{};
  EXPECT_INVALID(rowpool_faults_take(tables.faults.get(), &unsized), "fault.size is 0");
  EXPECT_EQ(tables.take_fault().value, 5);
}

TEST_P(Handles, AFaultRecordServesItsOwnDeviceOnly) {
  const Tables tables(GetParam(), {{{1, 1}}});
  Lookup lookup(tables, {{0}, {0, 1}});
  for (const Device& other : all_devices()) {
    const std::shared_ptr<rowpool_faults> faults = make_faults(make_context(other).get());
    lookup.forward_args.faults = lookup.plan_args.faults = faults.get();
    if (other.backend == GetParam().backend && other.index == GetParam().index) {
      EXPECT_EQ(lookup.forward(), ROWPOOL_OK);
      other.wait();
    } else {
      EXPECT_INVALID(lookup.forward(), "faults belongs to device ", other.index);
      EXPECT_INVALID(lookup.plan(), "faults belongs to device ", other.index);
      Update update(tables, {&lookup});
      update.args.faults = faults.get();
      EXPECT_INVALID(update.run(), "faults belongs to device ", other.index);
      Gradient gradient(tables, {&lookup}, GradientForm::kDense);
      gradient.args.faults = faults.get();
      EXPECT_INVALID(gradient.run(), "faults belongs to device ", other.index);
    }
  }
}

TEST_P(Handles, CanBeDestroyedInAnyOrder) {
  std::array order = {0, 1, 2};
  do {
    Tables tables(GetParam(), {{{2, 1}}});
    tables.write_rows(0, {3, 4});
    for (const int next : order) {
      if (next == 0) tables.context.reset();
      if (next == 1) tables.faults.reset();
      if (next == 2) tables.handle.reset();
      EXPECT_TRUE(tables.handle == nullptr || forward(tables, {{0, 1}, {0, 2}}) == Values{7});
      EXPECT_TRUE(tables.faults == nullptr || tables.take_fault().count == 0);
    }
  } while (std::next_permutation(order.begin(), order.end()));
}

TEST_P(Handles, AThreadPoolsExceptionBecomesAStatus) {
  if (!GetParam().is_cpu()) GTEST_SKIP() << "only the CPU takes a thread pool";
  Device device = GetParam();
  int kind = 0;
  device.pool = &kind;
  device.parallel_for = [](void* pool, int64_t, void (*)(void*, int64_t), void*) {
    const int chosen = *static_cast<int*>(pool);
    if (chosen == 0) throw std::bad_alloc();
    if (chosen == 1) throw std::runtime_error("the pool is closed");
    throw testing::Message();
  };
  // Large enough to be worth threads.
  const Tester tester = Tester(device).table(10, 256).jagged(2000, 20);
  const std::vector<Tester::Step> steps = tester.make_steps();
  const std::unique_ptr<Tables> tables = tester.make_tables(steps);
  const Lookup lookup(*tables, steps[0][0]);
  const auto call = [&] { return lookup.forward(); };
  EXPECT_TRUE(has_failed(call(), ROWPOOL_OUT_OF_MEMORY, "out of host memory"));
  EXPECT_TRUE(has_failed(with(kind, 1, call), ROWPOOL_INTERNAL_ERROR, "the pool is closed"));
  EXPECT_TRUE(has_failed(with(kind, 2, call), ROWPOOL_INTERNAL_ERROR, "threw an exception"));
}

}  // namespace
}  // namespace conformance

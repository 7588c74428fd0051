#include "selftest/worker.h"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/utsname.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "conformance/harness/host_tables.h"
#include "conformance/harness/queue.h"
#include "selftest/probe.h"

namespace selftest {
namespace {

using conformance::Device;

void emit(std::string_view event, std::string text) {
  std::replace(text.begin(), text.end(), '\n', ' ');
  std::cout << '\n' << kEventMark << event << ' ' << text << '\n' << std::flush;
}

void note(const std::string& label, const std::string& text) {
  std::ostringstream line;
  line << std::left << std::setw(28) << label << text;
  emit(kNote, line.str());
}

std::string full_name(const testing::TestInfo& test) {
  return std::string(test.test_suite_name()) + '.' + test.name();
}

// In the order in which they run.
std::vector<std::string> select_cases(const Options& options, const Device& device) {
  conformance::session() = {name_of(device), options.seed};
  testing::InitGoogleTest();
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  std::vector<std::string> names;
  for (int suite = 0; suite < all.total_test_suite_count(); ++suite) {
    const testing::TestSuite& tests = *all.GetTestSuite(suite);
    for (int test = 0; test < tests.total_test_count(); ++test) {
      std::string name = full_name(*tests.GetTestInfo(test));
      if (options.selects(name)) names.push_back(std::move(name));
    }
  }
  return names;
}

void describe_build() {
  utsname host{};
  uname(&host);
  note("Rowpool", rowpool_version());
  note("host", std::string(host.sysname) + ' ' + host.release + ' ' + host.machine);
  note("compiler", __VERSION__);
  for (const rowpool_backend backend : {ROWPOOL_BACKEND_CPU, ROWPOOL_BACKEND_GPU}) {
    auto info = conformance::sized<rowpool_backend_info>();
    const rowpool_status status = rowpool_backend_query(backend, &info);
    if (status == ROWPOOL_UNSUPPORTED) continue;
    conformance::require_ok(status);
    note(std::string("back end ") + info.name,
         std::string(info.targets) + "; devices found: " + std::to_string(info.num_devices));
  }
  for (const char* name : {"ROWPOOL_PROFILE", "ROWPOOL_EMULATOR_VENDOR", "ROWPOOL_EMULATOR_SEED"}) {
    if (const char* value = std::getenv(name)) note(name, value);
  }
}

void check_traits(const Device& device) {
  emit(kStart, kTraitsCase);
  std::string wrong;
  try {
    for (const Probe& probe : probe_traits(device.index)) {
      note(probe.trait,
           probe.found + " (compiled: " + probe.compiled + (probe.agrees ? ")" : ") WRONG"));
      if (!probe.agrees) wrong += (wrong.empty() ? "" : "; ") + probe.trait;
    }
  } catch (const std::runtime_error& error) {
    wrong = error.what();
  }
  emit(wrong.empty() ? kPassed : kFailed, wrong);
}

void describe(const Options& options) {
  describe_build();
  const Device device = choose_device(options);
  emit(kDevice, name_of(device));
  note("device " + name_of(device),
       rowpool_context_device_name(conformance::make_context(device).get()));
  note("seed", std::to_string(options.seed));
  const bool has_host_tables = conformance::try_host_table(device) != ROWPOOL_UNSUPPORTED;
  note("tables in host memory", has_host_tables ? "served" : "unsupported, so they have no cases");
  for (const std::string& name : select_cases(options, device)) emit(kCase, name);
  if (!device.is_cpu() && !options.lists) check_traits(device);
}

class Listener final : public testing::EmptyTestEventListener {
 public:
  void OnTestStart(const testing::TestInfo& test) override {
    conformance::take_refusals();
    outcome_ = kPassed;
    reason_.clear();
    emit(kStart, full_name(test));
  }

  // What follows a first failure is most likely its result.
  void OnTestPartResult(const testing::TestPartResult& part) override {
    if (outcome_ != kPassed || part.passed()) return;
    if (part.skipped()) {
      outcome_ = kSkipped;
      reason_ = part.message();
      return;
    }
    reason_ = conformance::take_refusals().unexpected;
    outcome_ = reason_.empty() ? kFailed : kUnsupported;
    if (part.file_name() != nullptr) {
      std::cout << part.file_name() << ':' << part.line_number() << ": ";
    }
    std::cout << part.message() << '\n' << std::flush;
  }

  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    const conformance::Refusals refusals = conformance::take_refusals();
    if (outcome_ == kPassed && !refusals.unexpected.empty()) {
      emit(kUnsupported, refusals.unexpected);
    } else if (outcome_ == kPassed && !refusals.expected.empty()) {
      emit(kPartial, refusals.expected);
    } else {
      emit(outcome_, reason_);
    }
    if (outcome_ == kFailed) std::_Exit(EXIT_SUCCESS);
  }

 private:
  std::string_view outcome_;
  std::string reason_;
};

void run_cases(const Options& options, size_t first) {
  const std::vector<std::string> names = select_cases(options, choose_device(options));
  std::string filter;
  for (size_t index = first; index < names.size(); ++index) filter += names[index] + ':';
  GTEST_FLAG_SET(filter, filter);
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new Listener);
  [[maybe_unused]] const int told_by_the_events = RUN_ALL_TESTS();
}

}  // namespace

int run_worker(const Options& options, const std::string& job) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    job == kDescribe ? describe(options) : run_cases(options, std::stoul(job));
  } catch (const std::exception& error) {
    emit(kError, error.what());
  }
  return EXIT_SUCCESS;
}

}  // namespace selftest

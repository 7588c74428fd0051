#include "selftest/report.h"

#include <iomanip>
#include <iostream>

#include "selftest/worker.h"

namespace selftest {
namespace {

constexpr std::string_view kColumns[] = {kPassed, kPartial, kSkipped, kUnsupported, kFailed};
constexpr int kNameWidth = 28;

// So that the report fits a bug.
constexpr int kMostFailuresInFull = 10;
constexpr size_t kLongestLine = 400;

template <class Counts>
int count_of(const Counts& counts, std::string_view outcome) {
  const auto found = counts.find(outcome);
  return found == counts.end() ? 0 : found->second;
}

template <class Cell>
void print_row(const std::string& name, const Cell& cell_for) {
  std::cout << std::left << std::setw(kNameWidth) << name << std::right;
  for (const std::string_view outcome : kColumns) {
    std::cout << std::setw(static_cast<int>(outcome.size()) + 2) << cell_for(outcome);
  }
  std::cout << '\n';
}

}  // namespace

void Report::add(const std::string& name, std::string_view outcome, const std::string& reason,
                 const std::vector<std::string>& output) {
  ++suites_[name.substr(0, name.find('.'))][std::string(outcome)];
  const int count = ++totals_[std::string(outcome)];
  has_run_a_case_ = has_run_a_case_ || (name != kTraitsCase && outcome != kSkipped);
  if (outcome != kFailed) {
    if (outcome != kPassed) reasons_.insert(std::string(outcome) + ": " + reason);
    return;
  }
  std::cout << (count <= kMostFailuresInFull + 1 ? "\n" : "") << "FAILED " << name
            << (reason.empty() ? "" : ": ") << reason << '\n';
  if (count <= kMostFailuresInFull) {
    for (const std::string& line : output) {
      std::cout << "  " << line.substr(0, kLongestLine) << '\n';
    }
  }
  std::cout << std::flush;
}

ExitStatus Report::finish(const std::string& device) const {
  std::cout << '\n';
  print_row("", [](std::string_view outcome) { return outcome; });
  for (const auto& suite : suites_) {
    print_row(suite.first,
              [&](std::string_view outcome) { return count_of(suite.second, outcome); });
  }
  print_row("all", [&](std::string_view outcome) { return count_of(totals_, outcome); });
  std::cout << '\n';
  for (const std::string& reason : reasons_) std::cout << reason << '\n';
  if (count_of(totals_, kFailed) > 0) {
    std::cout << "FAILED on " << device << '\n';
    return kExitFailed;
  }
  if (count_of(totals_, kUnsupported) > 0) {
    std::cout << "INCOMPLETE on " << device << ": an operator is unsupported\n";
    return kExitUnsupported;
  }
  // The traits are always probed, so they make a pass only if nothing else was asked for.
  if (!has_run_a_case_ && (count_of(totals_, kSkipped) > 0 || totals_.empty())) {
    std::cout << "NOTHING RAN on " << device << '\n';
    return kExitCannotRun;
  }
  std::cout << "PASSED on " << device << '\n';
  return kExitPassed;
}

}  // namespace selftest

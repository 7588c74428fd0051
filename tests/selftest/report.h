#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace selftest {

enum ExitStatus : uint8_t { kExitPassed, kExitFailed, kExitCannotRun, kExitUnsupported };

// Prints each failure at once, so that even an interrupted run leaves a report.
class Report {
 public:
  // `output` is what the case printed.
  void add(const std::string& name, std::string_view outcome, const std::string& reason,
           const std::vector<std::string>& output);

  // Prints the totals.
  [[nodiscard]] ExitStatus finish(const std::string& device) const;

 private:
  using Counts = std::map<std::string, int, std::less<>>;  // By outcome.

  std::map<std::string, Counts> suites_;
  Counts totals_;
  std::set<std::string> reasons_;  // Of the cases that neither passed nor failed.
  bool has_run_a_case_ = false;    // Other than the probe of the traits.
};

}  // namespace selftest

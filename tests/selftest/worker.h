#pragma once

#include <string_view>

#include "selftest/options.h"

// Whatever touches the device runs in a second process, which may hang or crash. `--worker` gives
// its job: kDescribe, or the number of the first case to run.
namespace selftest {

constexpr const char* kDescribe = "describe";

// A line of its output that starts with this is an event: a word, a space and a text.
constexpr std::string_view kEventMark = "@rowpool-selftest ";

// The events. Any other word ends the current case, and is its outcome.
constexpr std::string_view kNote = "note";      // A line of the report's head.
constexpr std::string_view kDevice = "device";  // The name of the one under test.
constexpr std::string_view kCase = "case";      // The name of a case that is selected.
constexpr std::string_view kStart = "start";
constexpr std::string_view kError = "error";  // Nothing can be run.

constexpr std::string_view kPassed = "passed";
constexpr std::string_view kPartial = "partial";  // Passed, but for a type that the chip lacks.
constexpr std::string_view kSkipped = "skipped";
constexpr std::string_view kUnsupported = "unsupported";
constexpr std::string_view kFailed = "failed";

// The name under which the probes are reported.
constexpr const char* kTraitsCase = "Traits.AreAsCompiled";

// It stops at the first case that fails, since the device may be unusable then.
int run_worker(const Options& options, const std::string& job);

}  // namespace selftest

#include "selftest/supervisor.h"

#include <unistd.h>

#include <iostream>
#include <stdexcept>
#include <utility>

#include "selftest/child.h"
#include "selftest/worker.h"

namespace selftest {
namespace {

class Supervisor {
 public:
  Supervisor(const Options& options, const std::vector<std::string>& arguments)
      : options_(options), arguments_(arguments) {}

  ExitStatus run() {
    follow(kDescribe);
    if (device_.empty()) return report_.finish("no device");
    if (cases_.empty() && !is_broken_ && !options_.selects(kTraitsCase)) {
      throw std::invalid_argument("--filter matches no case; try --list");
    }
    if (options_.lists && !is_broken_) {
      for (const std::string& name : cases_) std::cout << name << '\n';
      return kExitPassed;
    }
    while (started_ < cases_.size()) {
      const size_t first = started_;
      std::vector<std::string> causes;
      try {
        follow(std::to_string(first));
      } catch (const std::runtime_error& error) {
        causes.emplace_back(error.what());
      }
      if (started_ > first && causes.empty()) continue;
      report_.add("Worker.Starts", kFailed,
                  std::to_string(cases_.size() - started_) + " cases were not run", causes);
      break;
    }
    return report_.finish(device_);
  }

 private:
  static constexpr size_t kMostLines = 16;

  void follow(const std::string& job) {
    std::vector<std::string> arguments = arguments_;
    arguments.push_back("--worker=" + job);
    // A crash can take the card away, and no other device may then stand in for it.
    if (!device_.empty()) arguments.push_back("--device=" + device_);
    Child child(arguments);
    const std::chrono::seconds limit(options_.time_limit);
    Child::Clock::time_point deadline = Child::Clock::now() + limit;
    while (const std::optional<std::string> line = child.read_line(deadline)) {
      if (line->rfind(kEventMark, 0) == 0) {
        take_event(line->substr(kEventMark.size()));
        deadline = Child::Clock::now() + limit;
      } else if (!line->empty()) {
        take_output(*line);
      }
    }
    const std::string trouble = child.finish(deadline);
    if (!current_.empty()) {
      end_case(kFailed, trouble.empty() ? "it ended without an outcome" : trouble);
    } else if (!trouble.empty()) {
      is_broken_ = true;
      current_ = "Worker.OutsideACase";
      end_case(kFailed, trouble);
    }
  }

  // The library's log is long, and only its end says where a case stopped.
  void take_output(const std::string& line) {
    const auto is_log = [](const std::string& text) { return text.rfind("rowpool: ", 0) == 0; };
    if (output_.size() == kMostLines && is_log(output_.front())) output_.erase(output_.begin());
    if (output_.size() < kMostLines) output_.push_back(line);
  }

  void take_event(const std::string& line) {
    const std::string event = line.substr(0, line.find(' '));
    const std::string text = line.substr(std::min(event.size() + 1, line.size()));
    if (event == kError) throw std::runtime_error(text);
    if (event == kNote) {
      if (!options_.lists) std::cout << text << '\n' << std::flush;
    } else if (event == kDevice) {
      device_ = text;
    } else if (event == kCase) {
      cases_.push_back(text);
    } else if (event == kStart) {
      current_ = text;
      output_.clear();
      if (text != kTraitsCase) show_progress(++started_);
    } else {
      end_case(event, text);
    }
  }

  void show_progress(size_t number) const {
    if (isatty(STDERR_FILENO) == 0) return;
    std::cerr << "case " << number << " of " << cases_.size() << '\r';
  }

  void end_case(std::string_view outcome, const std::string& reason) {
    if (isatty(STDERR_FILENO) != 0) std::cerr << "\x1B[K";
    report_.add(std::exchange(current_, {}), outcome, reason, std::exchange(output_, {}));
  }

  const Options& options_;
  const std::vector<std::string>& arguments_;
  Report report_;
  std::string device_;
  std::vector<std::string> cases_;
  size_t started_ = 0;
  bool is_broken_ = false;
  std::string current_;
  std::vector<std::string> output_;
};

}  // namespace

ExitStatus supervise(const Options& options, const std::vector<std::string>& arguments) {
  return Supervisor(options, arguments).run();
}

}  // namespace selftest

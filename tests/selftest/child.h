#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace selftest {

// This program, run again, with both its output streams in one pipe. It does not outlive this.
class Child {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Child(std::vector<std::string> arguments);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  // Empty once the output ends or the deadline passes.
  std::optional<std::string> read_line(Clock::time_point deadline);

  // Kills it unless it ends by the deadline. Returns what went wrong, if anything did.
  std::string finish(Clock::time_point deadline);

 private:
  bool wait_until(Clock::time_point deadline, int& status) const;

  pid_t id_ = 0;
  int pipe_ = -1;
  std::string unread_;
};

}  // namespace selftest

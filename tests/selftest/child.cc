#include "selftest/child.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <system_error>
#include <thread>
#include <utility>

namespace selftest {

Child::Child(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), std::filesystem::read_symlink("/proc/self/exe").string());
  std::vector<char*> words;
  words.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);
  // GoogleTest's variables would shard, shuffle or repeat the cases.
  std::vector<char*> variables;
  for (char* const* variable = environ; *variable != nullptr; ++variable) {
    if (std::string_view(*variable).rfind("GTEST_", 0) != 0) variables.push_back(*variable);
  }
  variables.push_back(nullptr);

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  const int error = posix_spawn(&id_, words[0], &actions, nullptr, words.data(), variables.data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  pipe_ = ends[0];
  if (error == 0) return;
  close(pipe_);
  throw std::system_error(error, std::generic_category(), "starting " + arguments[0]);
}

Child::~Child() {
  if (id_ != 0) finish(Clock::now());
  close(pipe_);
}

std::optional<std::string> Child::read_line(Clock::time_point deadline) {
  constexpr int kPollMilliseconds = 100;
  while (Clock::now() < deadline) {
    if (const size_t end = unread_.find('\n'); end != std::string::npos) {
      std::string line = unread_.substr(0, end);
      unread_.erase(0, end + 1);
      return line;
    }
    pollfd watched{pipe_, POLLIN, 0};
    if (poll(&watched, 1, kPollMilliseconds) <= 0) continue;
    char bytes[4096];
    const ssize_t count = read(pipe_, bytes, sizeof(bytes));
    if (count <= 0) break;
    unread_.append(bytes, count);
  }
  if (unread_.empty()) return std::nullopt;
  return std::exchange(unread_, {});
}

bool Child::wait_until(Clock::time_point deadline, int& status) const {
  while (waitpid(id_, &status, WNOHANG) == 0) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

std::string Child::finish(Clock::time_point deadline) {
  int status = 0;
  const bool has_ended = wait_until(deadline, status);
  if (!has_ended) {
    kill(id_, SIGKILL);
    // One that is stuck in the driver may never end.
    wait_until(Clock::now() + std::chrono::seconds(5), status);
  }
  id_ = 0;
  if (!has_ended) return "it passed the time limit";
  if (WIFSIGNALED(status)) return "it crashed with signal " + std::to_string(WTERMSIG(status));
  if (WEXITSTATUS(status) == 0) return "";
  return "it ended with status " + std::to_string(WEXITSTATUS(status));
}

}  // namespace selftest

#include "selftest/tests/program.h"

#include <regex.h>
#include <sys/wait.h>

#include <cstdio>
#include <stdexcept>

#include "conformance/harness/device.h"

namespace selftest {

testing::AssertionResult Ran::says(const std::string& pattern) const {
  regex_t compiled;
  if (regcomp(&compiled, pattern.c_str(), REG_EXTENDED | REG_NEWLINE | REG_NOSUB) != 0) {
    throw std::invalid_argument(pattern);
  }
  const bool is_found = regexec(&compiled, output.c_str(), 0, nullptr, 0) == 0;
  regfree(&compiled);
  return testing::AssertionResult(is_found) << output;
}

Ran run_program(const std::string& arguments, const std::string& variables) {
  const bool has_gpu = !conformance::all_devices().back().is_cpu();
  return run_as_typed((has_gpu ? "" : "--device cpu ") + arguments, variables);
}

Ran run_as_typed(const std::string& arguments, const std::string& variables) {
  const std::string command = variables + " '" SELFTEST "' " + arguments + " 2>&1";
  // NOLINTNEXTLINE(bugprone-command-processor): the tests write their commands as a user would.
  std::FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) throw std::runtime_error("cannot run " + command);
  std::string output;
  for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) output += static_cast<char>(byte);
  const int status = pclose(pipe);
  return {WEXITSTATUS(status), output};
}

}  // namespace selftest

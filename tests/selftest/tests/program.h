#pragma once

#include <gtest/gtest.h>

#include <string>

namespace selftest {

struct Ran {
  int status;
  std::string output;  // Of both streams.

  // `pattern` is a POSIX extended regular expression.
  [[nodiscard]] testing::AssertionResult says(const std::string& pattern) const;
};

// The shell reads both.
Ran run_as_typed(const std::string& arguments, const std::string& variables = "");

// The same, on the CPU if there is no other device.
Ran run_program(const std::string& arguments, const std::string& variables = "");

}  // namespace selftest

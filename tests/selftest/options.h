#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "conformance/harness/device.h"

namespace selftest {

struct Options {
  std::string device;
  std::vector<std::string> filters;
  uint32_t seed = 0;
  uint32_t time_limit = 120;  // Of a case, in seconds.
  std::string profile;        // If not empty, the one to tune and write.
  bool lists = false;
  bool helps = false;
  // The program runs itself with this. See worker.h.
  std::optional<std::string> worker;

  [[nodiscard]] bool selects(const std::string& name) const;
};

const char* usage();

// These two throw a message for the user.
Options parse_options(const std::vector<std::string>& arguments);
conformance::Device choose_device(const Options& options);

std::string name_of(const conformance::Device& device);

}  // namespace selftest

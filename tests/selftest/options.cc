#include "selftest/options.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

#include "conformance/harness/queue.h"

namespace selftest {
namespace {

uint32_t parse_number(const std::string& option, const std::string& text, uint32_t least) {
  uint32_t number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc{} || stop != end || number < least) {
    throw std::invalid_argument(option + " is '" + text + "'; it must be a whole number from " +
                                std::to_string(least) + " to " + std::to_string(UINT32_MAX));
  }
  return number;
}

// Empty in a build without one.
std::string gpu_backend_name() {
  auto info = conformance::sized<rowpool_backend_info>();
  return rowpool_backend_query(ROWPOOL_BACKEND_GPU, &info) == ROWPOOL_OK ? info.name : "";
}

}  // namespace

const char* usage() {
  return R"(usage: rowpool-selftest [OPTION...]

Probes a device's traits, runs the conformance suite on it, and prints a report.

  --device NAME         Such as cuda:1 or cpu. By default the first GPU, unless the build has none
  --filter TEXT         Only names that hold TEXT, in any case. * is a wildcard. May be repeated
  --list                Print the names of the cases or classes, and run none
  --seed N              Draw other random problems (0)
  --time-limit SECONDS  For each case of the suite (120)
  --tune FILE           In place of the suite: time the legal launch settings for each class of
                        shape, and write a profile. It starts from ROWPOOL_PROFILE, if that is set

Exit status: 0 passed, 1 failed, 2 could not run, 3 nothing failed but an operator is unsupported.
)";
}

bool Options::selects(const std::string& name) const {
  return filters.empty() || std::any_of(filters.begin(), filters.end(), [&](const auto& filter) {
           return fnmatch(('*' + filter + '*').c_str(), name.c_str(), FNM_CASEFOLD) == 0;
         });
}

Options parse_options(const std::vector<std::string>& arguments) {
  Options options;
  for (size_t at = 0; at < arguments.size(); ++at) {
    const std::string& argument = arguments[at];
    const size_t equals = argument.find('=');
    const std::string option = argument.substr(0, equals);
    const auto value = [&] {
      std::string text;
      if (equals != std::string::npos) {
        text = argument.substr(equals + 1);
      } else if (at + 1 < arguments.size() && arguments[at + 1].rfind("--", 0) != 0) {
        text = arguments[++at];
      }
      if (text.empty()) throw std::invalid_argument(option + " needs a value");
      return text;
    };
    if (option == "--device") {
      options.device = value();
    } else if (option == "--filter") {
      options.filters.push_back(value());
    } else if (option == "--seed") {
      options.seed = parse_number(option, value(), 0);
    } else if (option == "--time-limit") {
      options.time_limit = parse_number(option, value(), 1);
    } else if (option == "--tune") {
      options.profile = value();
    } else if (option == "--worker") {
      options.worker = value();
    } else if (argument == "--list") {
      options.lists = true;
    } else if (argument == "--help" || argument == "-h") {
      options.helps = true;
    } else {
      throw std::invalid_argument("'" + argument + "' is not an option; try --help");
    }
  }
  return options;
}

std::string name_of(const conformance::Device& device) {
  return device.backend_name + std::to_string(device.index);
}

conformance::Device choose_device(const Options& options) {
  const std::vector<conformance::Device> devices = conformance::all_devices();
  if (devices.empty()) throw std::runtime_error("no device was found");
  std::string wanted = options.device;
  wanted.erase(std::remove(wanted.begin(), wanted.end(), ':'), wanted.end());
  std::string names;
  for (const conformance::Device& device : devices) {
    const bool is_named = wanted == name_of(device) || wanted == device.backend_name;
    if (wanted.empty() ? !device.is_cpu() : is_named) return device;
    names += ' ' + name_of(device);
  }
  if (!options.device.empty()) {
    throw std::invalid_argument("--device is '" + options.device +
                                "', but these were found:" + names);
  }
  if (const std::string gpu = gpu_backend_name(); !gpu.empty()) {
    throw std::runtime_error("no " + gpu +
                             " device was found; check its driver, or give --device cpu");
  }
  return devices.front();
}

}  // namespace selftest

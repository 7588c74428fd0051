#pragma once

#include <string>
#include <string_view>

#include "core/tuning.h"

// The text of a profile. docs/bring-up.md defines it.
namespace rowpool {

// The device that a profile must be for.
struct ProfileTarget {
  std::string backend;
  std::string device;
  Settings settings;
};

// These two throw an Error that names the line and the cause.
Choices parse_profile(std::string_view text, const ProfileTarget& target);
Choices read_profile(const std::string& path, const ProfileTarget& target);

std::string format_profile(const Choices& choices, const ProfileTarget& target);

}  // namespace rowpool

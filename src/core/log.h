#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "core/error.h"

namespace rowpool {

inline bool logging() {
  static const bool kEnabled = [] {
    const char* setting = std::getenv("ROWPOOL_LOG");
    return setting != nullptr && std::string_view(setting) == "1";
  }();
  return kEnabled;
}

// Prints one line about the path that a call takes, if ROWPOOL_LOG=1.
template <class... Parts>
void log_line(const Parts&... parts) {
  if (logging()) std::fputs(concat("rowpool: ", parts..., '\n').c_str(), stderr);
}

}  // namespace rowpool

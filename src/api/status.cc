#include <array>
#include <cstdio>

#include "api/boundary.h"

namespace {

// A fixed buffer, so that running out of memory can still be reported.
thread_local std::array<char, 512> last_error{};

}  // namespace

rowpool_status rowpool::set_last_error(rowpool_status status, const char* function,
                                       const char* message) noexcept {
  std::snprintf(last_error.data(), last_error.size(), "%s: %s", function, message);
  return status;
}

const char* rowpool_last_error() { return last_error.data(); }

// The outer macro expands its argument before the inner one quotes it.
#define ROWPOOL_QUOTE(text) #text
#define ROWPOOL_TEXT(number) ROWPOOL_QUOTE(number)

const char* rowpool_version() {
  return ROWPOOL_TEXT(ROWPOOL_VERSION_MAJOR) "." ROWPOOL_TEXT(
      ROWPOOL_VERSION_MINOR) "." ROWPOOL_TEXT(ROWPOOL_VERSION_PATCH);
}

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

const char* rowpool_version() { return ROWPOOL_VERSION; }

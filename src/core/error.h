#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

#include "rowpool/rowpool.h"

namespace rowpool {

// Thrown anywhere inside the library, and turned into a status at the C boundary.
class Error : public std::runtime_error {
 public:
  Error(rowpool_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  [[nodiscard]] rowpool_status status() const { return status_; }

 private:
  rowpool_status status_;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(rowpool_status status, const Parts&... message) {
  throw Error(status, concat(message...));
}

template <class... Parts>
void require(bool valid, const Parts&... message) {
  if (!valid) fail(ROWPOOL_INVALID_ARGUMENT, message...);
}

}  // namespace rowpool

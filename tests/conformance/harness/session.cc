#include "conformance/harness/session.h"

#include <mutex>
#include <utility>

namespace conformance {
namespace {

std::mutex refusals_mutex;
Refusals refusals;

}  // namespace

Session& session() {
  static Session instance;
  return instance;
}

rowpool_status noted(rowpool_status status) {
  if (status == ROWPOOL_UNSUPPORTED) {
    const std::scoped_lock lock(refusals_mutex);
    refusals.unexpected = rowpool_last_error();
  }
  return status;
}

void expect_latest_refusal() {
  const std::scoped_lock lock(refusals_mutex);
  refusals.expected = std::exchange(refusals.unexpected, {});
}

Refusals take_refusals() {
  const std::scoped_lock lock(refusals_mutex);
  return std::exchange(refusals, {});
}

}  // namespace conformance

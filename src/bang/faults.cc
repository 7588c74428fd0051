#include "bang/faults.h"

namespace rowpool::bang {
namespace {

constexpr FaultLog kEmptyLog{};

Fault newest_of(const FaultLog::Latest& latest) {
  Fault newest{};
  uint32_t least_age = UINT32_MAX;
  for (const FaultLog::Entry& entry : latest.entries) {
    // An entry may have come after the tickets were read.
    const uint32_t age = latest.tickets + FaultLog::kEntries - entry.ticket;
    if (entry.fault.kind == 0 || entry.ticket != entry.ticket_again || age > least_age) continue;
    least_age = age;
    newest = entry.fault;
  }
  return newest;
}

}  // namespace

CardFaultRecord::CardFaultRecord(const Card& card) : memory_(card, &kEmptyLog, sizeof(kEmptyLog)) {}

FaultReport CardFaultRecord::poll(bool clear) {
  const std::scoped_lock lock(mutex_);
  auto* log = memory_.as<FaultLog>();
  const uint32_t count = memory_.read(&log->count) - reported_;
  if (count == 0) return {};
  const Fault fault = newest_of(memory_.read(&log->latest));
  if (clear) reported_ += count;
  return {count, fault};
}

FaultLog* CardFaultRecord::log_of(const FaultRecord* record) {
  if (record == nullptr) return nullptr;
  return static_cast<const CardFaultRecord&>(*record).memory_.as<FaultLog>();
}

}  // namespace rowpool::bang

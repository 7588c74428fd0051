#pragma once

#include <cstdint>
#include <mutex>

#include "bang/sdk.h"
#include "ops/backend.h"

namespace rowpool::bang {

// In GDRAM. Only kernels write it, so clearing a record cannot race with them.
struct FaultLog {
  static constexpr uint32_t kEntries = 16;

  // It is whole if its two tickets agree.
  struct Entry {
    uint32_t ticket;
    Fault fault;
    uint32_t ticket_again;
  };

  struct Latest {
    uint32_t tickets;  // One for each core that has reported.
    Entry entries[kEntries];
  };

  uint32_t count;  // It wraps round. The host remembers how many it has reported.
  Latest latest;
};

// Collects one core's faults, and logs their count and the first of them.
class FaultReporter {
 public:
  // A null log drops them.
  ROWPOOL_CORE explicit FaultReporter(FaultLog* log) : log_(log) {}

  [[nodiscard]] ROWPOOL_CORE bool is_heard() const { return log_ != nullptr; }

  ROWPOOL_CORE void report(const Fault& fault, uint32_t count = 1) {
    if (count_ == 0) entry_.fault = fault;
    count_ += count;
  }

  ROWPOOL_CORE void flush() {
    if (log_ == nullptr || count_ == 0) return;
    add_atomically(&log_->latest.tickets, 1, &old_);
    entry_.ticket = entry_.ticket_again = old_ + 1;
    store(&log_->latest.entries[old_ % FaultLog::kEntries], &entry_, {sizeof(entry_)});
    wait_for_all();  // Whoever sees the count must find an entry.
    add_atomically(&log_->count, count_, &old_);
    count_ = 0;
  }

 private:
  alignas(kVectorAlignment) uint32_t old_ = 0;
  uint32_t count_ = 0;
  FaultLog* log_;
  FaultLog::Entry entry_{};
};

class CardFaultRecord final : public FaultRecord {
 public:
  explicit CardFaultRecord(const Card& card);

  FaultReport poll(bool clear) override;

  // `record` is null, or was made by this back end.
  static FaultLog* log_of(const FaultRecord* record);

 private:
  CardMemory memory_;
  std::mutex mutex_;
  uint32_t reported_ = 0;
};

}  // namespace rowpool::bang

#pragma once

#include <cstdint>

#include "core/fault.h"
#include "gpu/vendor/vendor.h"

namespace rowpool::gpu {

// In device memory.
struct FaultCounter {
  unsigned long long count;  // Never reset: the host remembers how many it has reported.
  uint32_t claimed;          // By the one thread that fills the mailbox.
};

// In host memory, so that polling an empty record costs one read. Without a system fence it is in
// device memory, and costs a copy.
struct FaultMailbox {
  Fault fault;
  uint32_t full;
};

// Where kernels report. Null pointers drop the reports.
struct FaultSink {
  FaultCounter* counter;
  FaultMailbox* mailbox;

  ROWPOOL_DEVICE void report(const Fault& fault, uint32_t count = 1) const {
    if (counter == nullptr) return;
    atomic_add(&counter->count, static_cast<unsigned long long>(count));
    fence_device();
    if (atomic_max(&counter->claimed, 1) != 0) return;
    mailbox->fault = fault;
    fence_for_host();
    *static_cast<volatile uint32_t*>(&mailbox->full) = 1;
  }
};

}  // namespace rowpool::gpu

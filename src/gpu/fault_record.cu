#include "gpu/fault_record.h"

namespace rowpool::gpu {

GpuFaultRecord::GpuFaultRecord(const SideChannel& channel)
    : channel_(channel),
      counter_(channel.upload(std::vector<FaultCounter>(1))),
      mailbox_(kVendor.has_system_fence ? channel.make_mapped<FaultMailbox>()
                                        : channel.upload(std::vector<FaultMailbox>(1))) {}

FaultReport GpuFaultRecord::poll(bool clear) {
  const std::scoped_lock lock(mutex_);
  const std::optional<Fault> posted = read_mailbox();
  if (!posted) return {};
  const Fault fault = *posted;
  int64_t count = unreported();
  // A fault that came during the last clearing was counted then, and leaves a stale mailbox.
  if (!clear && count > 0) return {count, fault};

  // Kernels may be running. The mailbox reopens before the count is read, so that each fault is
  // either in this count or free to fill the mailbox again.
  mark_mailbox(0);
  const uint32_t unclaimed = 0;
  channel_.copy(&counter_->claimed, &unclaimed, sizeof(unclaimed));
  count = unreported();
  if (clear) {
    reported_ += count;
  } else if (count > 0) {
    mark_mailbox(1);  // It came just before the reopening.
  }
  return {count, fault};
}

std::optional<Fault> GpuFaultRecord::read_mailbox() const {
  if (kVendor.has_system_fence) {
    if (__atomic_load_n(&mailbox_->full, __ATOMIC_ACQUIRE) == 0) return std::nullopt;
    return mailbox_->fault;
  }
  // Two copies, since one could read the fault before it is written and the mark after.
  uint32_t full = 0;
  channel_.copy(&full, &mailbox_->full, sizeof(full));
  if (full == 0) return std::nullopt;
  Fault fault{};
  channel_.copy(&fault, &mailbox_->fault, sizeof(fault));
  return fault;
}

void GpuFaultRecord::mark_mailbox(uint32_t full) const {
  if (kVendor.has_system_fence) {
    __atomic_store_n(&mailbox_->full, full, __ATOMIC_SEQ_CST);
  } else {
    channel_.copy(&mailbox_->full, &full, sizeof(full));
  }
}

int64_t GpuFaultRecord::unreported() const {
  unsigned long long total = 0;
  channel_.copy(&total, &counter_->count, sizeof(total));
  return static_cast<int64_t>(total - reported_);
}

FaultSink GpuFaultRecord::sink_of(const FaultRecord* record) {
  if (record == nullptr) return {};
  const auto& ours = static_cast<const GpuFaultRecord&>(*record);
  return {ours.counter_.get(), ours.mailbox_.get()};
}

}  // namespace rowpool::gpu

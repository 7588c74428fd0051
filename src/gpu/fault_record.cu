#include "gpu/fault_record.h"

namespace rowpool::gpu {

GpuFaultRecord::GpuFaultRecord(const SideChannel& channel)
    : channel_(channel),
      counter_(channel.upload(std::vector<FaultCounter>(1))),
      mailbox_(channel.make_mapped<FaultMailbox>()) {}

FaultReport GpuFaultRecord::poll(bool clear) {
  const std::scoped_lock lock(mutex_);
  if (__atomic_load_n(&mailbox_->full, __ATOMIC_ACQUIRE) == 0) return {};
  const Fault fault = mailbox_->fault;
  int64_t count = unreported();
  // A fault that came during the last clearing was counted then, and leaves a stale mailbox.
  if (!clear && count > 0) return {count, fault};

  // Kernels may be running. The mailbox reopens before the count is read, so that each fault is
  // either in this count or free to fill the mailbox again.
  __atomic_store_n(&mailbox_->full, 0, __ATOMIC_SEQ_CST);
  const uint32_t unclaimed = 0;
  channel_.copy(&counter_->claimed, &unclaimed, sizeof(unclaimed));
  count = unreported();
  if (clear) {
    reported_ += count;
  } else if (count > 0) {
    __atomic_store_n(&mailbox_->full, 1, __ATOMIC_SEQ_CST);  // It came just before the reopening.
  }
  return {count, fault};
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

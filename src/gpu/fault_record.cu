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
  // Kernels may be running. The mailbox reopens before the count is read, so that each fault is
  // either in this count or free to fill the mailbox again.
  if (clear) {
    __atomic_store_n(&mailbox_->full, 0, __ATOMIC_SEQ_CST);
    const uint32_t unclaimed = 0;
    channel_.copy(&counter_->claimed, &unclaimed, sizeof(unclaimed));
  }
  unsigned long long total = 0;
  channel_.copy(&total, &counter_->count, sizeof(total));
  const auto count = static_cast<int64_t>(total - reported_);
  if (clear) reported_ = total;
  return {count, fault};
}

FaultSink GpuFaultRecord::sink_of(const FaultRecord* record) {
  if (record == nullptr) return {};
  const auto& ours = static_cast<const GpuFaultRecord&>(*record);
  return {ours.counter_.get(), ours.mailbox_.get()};
}

}  // namespace rowpool::gpu

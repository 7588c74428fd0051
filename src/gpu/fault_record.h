#pragma once

#include <mutex>
#include <optional>

#include "gpu/primitives/fault_sink.h"
#include "gpu/runtime.h"
#include "ops/backend.h"

namespace rowpool::gpu {

class GpuFaultRecord final : public FaultRecord {
 public:
  explicit GpuFaultRecord(const SideChannel& channel);

  FaultReport poll(bool clear) override;

  // `record` is null, or was made by this back end.
  static FaultSink sink_of(const FaultRecord* record);

 private:
  [[nodiscard]] std::optional<Fault> read_mailbox() const;
  void mark_mailbox(uint32_t full) const;
  [[nodiscard]] int64_t unreported() const;

  const SideChannel& channel_;
  Owned<FaultCounter> counter_;
  Owned<FaultMailbox> mailbox_;
  std::mutex mutex_;
  unsigned long long reported_ = 0;
};

}  // namespace rowpool::gpu

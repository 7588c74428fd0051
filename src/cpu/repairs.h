#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "ops/backend.h"
#include "ops/tables.h"

// ROWPOOL_BOUNDS_REPAIR, for a batch that turned out to need it.
namespace rowpool::cpu {

// Any other fault is an error of its call.
class RepairRecord final : public FaultRecord {
 public:
  void add(const FaultReport& repairs);
  FaultReport poll(bool clear) override;

 private:
  std::mutex mutex_;
  FaultReport report_{};
};

struct RepairedOffsets {
  int32_t first_position;
  std::vector<int32_t> offsets;  // Sound, and counted from first_position.
};

// Also records the batch's faults, those of its ids included.
RepairedOffsets repair_offsets(const TableLayout& layout, const ForwardProblem& problem);

}  // namespace rowpool::cpu

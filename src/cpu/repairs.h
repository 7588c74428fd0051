#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "cpu/faults.h"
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

  [[nodiscard]] IndexArray array() const { return {offsets.data(), /*is_64_bit=*/false}; }

  // The batch from first_position on, with these offsets.
  [[nodiscard]] Batch rest_of(Batch batch) const;
};

// Also records the batch's faults, those of its ids included, unless `faults` is null.
RepairedOffsets repair_offsets(const TableLayout& layout, const Batch& batch, rowpool_operator op,
                               FaultRecord* faults);

// One try at a batch. Kernels repair ids as they go, but they need sound offsets that start at 0.
struct Attempt {
  Batch batch;
  int32_t skipped;   // The caller's ids that come before this batch's.
  bool is_repaired;  // Then its faults are known and harmless.
};

// Calls work(Attempt), which returns false at a fault. Then it throws the first fault, or repairs
// the batch and calls it again.
template <class Work>
void run_checked(const TableLayout& layout, const Batch& batch, rowpool_operator op,
                 FaultRecord* faults, const Work& work) {
  check_blocks(layout, batch, op);
  const bool needs_repair = batch.repairs && batch.offset(batch.num_bags) != batch.num_ids;
  if (!needs_repair && work(Attempt{batch, 0, /*is_repaired=*/false})) return;
  if (!batch.repairs) throw_first_fault(layout, batch, op);
  const RepairedOffsets repaired = repair_offsets(layout, batch, op, faults);
  work(Attempt{repaired.rest_of(batch), repaired.first_position, /*is_repaired=*/true});
}

}  // namespace rowpool::cpu

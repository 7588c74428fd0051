#include "cpu/repairs.h"

#include <algorithm>

namespace rowpool::cpu {

void RepairRecord::add(const FaultReport& repairs) {
  const std::scoped_lock lock(mutex_);
  if (report_.count == 0) report_.fault = repairs.fault;
  report_.count += repairs.count;
}

FaultReport RepairRecord::poll(bool clear) {
  const std::scoped_lock lock(mutex_);
  const FaultReport report = report_;
  if (clear) report_ = {};
  return report;
}

Batch RepairedOffsets::rest_of(Batch batch) const {
  batch.offsets = array();
  batch.num_ids -= first_position;
  batch.ids.data = static_cast<const std::byte*>(batch.ids.data) +
                   (int64_t{first_position} * batch.ids.bytes_each());
  if (batch.weights != nullptr) {
    batch.weights = static_cast<const float*>(batch.weights) + first_position;
  }
  return batch;
}

RepairedOffsets repair_offsets(const TableLayout& layout, const Batch& batch, rowpool_operator op,
                               FaultRecord* faults) {
  FaultReport report{};
  const auto add = [&](const Fault& fault, int64_t count) {
    if (report.count == 0) report.fault = fault;
    report.count += count;
  };
  const auto blame_offset = [&](int32_t table, int32_t position) {
    add(batch.fault_of_offset(op, table, position), 1);
  };
  const auto given = [&](int32_t bag) {
    return bag == batch.num_bags ? batch.num_ids : batch.offset(bag);
  };
  if (batch.offset(batch.num_bags) != batch.num_ids) {
    blame_offset(layout.features.back().table, batch.num_bags);
  }

  const int64_t given_first = given(0);
  const auto first = static_cast<int32_t>(std::clamp<int64_t>(given_first, 0, batch.num_ids));
  RepairedOffsets repaired{first, std::vector<int32_t>(batch.num_bags + 1)};
  int64_t position = first;
  for (int32_t bag = 0; bag < batch.num_bags; ++bag) {
    const int32_t index = layout.features[batch.place_of(bag).feature].table;
    const Table& table = layout.tables[index];
    const int64_t given_end = given(bag + 1);
    const int64_t end = std::clamp<int64_t>(given_end, position, batch.num_ids);
    if (bag == 0 && first != given_first) {
      blame_offset(index, 0);
    } else if (end != given_end) {
      blame_offset(index, bag + 1);
    }
    repaired.offsets[bag + 1] = static_cast<int32_t>(end - first);
    if (faults == nullptr) position = end;
    for (; position < end; ++position) {
      const int64_t id = batch.ids[position];
      const ResolvedId found = batch.resolve(id, table.rows, table.remapping);
      if (found.faults > 0) add(found.fault(op, index, table, position, id), found.faults);
    }
  }
  if (faults != nullptr && report.count > 0) {
    static_cast<RepairRecord*>(faults)->add(report);
  }
  return repaired;
}

}  // namespace rowpool::cpu

#include "cpu/faults.h"

#include "core/error.h"

namespace rowpool::cpu {
namespace {

[[noreturn]] void throw_fault(const Fault& fault) {
  throw Error(ROWPOOL_BAD_INDEX, describe(fault));
}

}  // namespace

void FirstFault::add(const Fault& fault) {
  const std::scoped_lock lock(mutex_);
  if (!first_ || fault.position < first_->position) first_ = fault;
}

void FirstFault::throw_if_any(rowpool_status status) const {
  if (first_) throw Error(status, describe(*first_));
}

void check_blocks(const TableLayout& layout, const Batch& batch, rowpool_operator op) {
  for (int32_t block = 0; block < batch.blocks.count; ++block) {
    const int32_t table = layout.features[block / batch.blocks.parts].table;
    if (!batch.is_sound_block(block, layout.tables[table].dim)) {
      throw_fault(batch.block_fault(op, table, block));
    }
  }
}

void throw_first_fault(const TableLayout& layout, const Batch& batch, rowpool_operator op) {
  if (batch.offset(0) != 0) throw_fault(batch.offset_fault(op, layout.features[0].table, 0));
  for (int32_t bag = 0; bag < batch.num_bags; ++bag) {
    const int32_t index = layout.features[batch.place_of(bag).feature].table;
    const Table& table = layout.tables[index];
    const int64_t begin = batch.offset(bag);
    const int64_t end = batch.offset(bag + 1);
    if (!batch.is_sound(bag, begin, end)) throw_fault(batch.offset_fault(op, index, bag));
    for (int64_t position = begin; position < end; ++position) {
      const int64_t id = batch.ids[position];
      const ResolvedId found = batch.resolve(id, table.rows, table.remapping);
      if (found.faults > 0) throw_fault(found.fault(op, index, table, position, id));
    }
  }
  fail(ROWPOOL_BAD_INDEX, "the ids or offsets changed during the call");
}

}  // namespace rowpool::cpu

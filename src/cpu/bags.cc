#include "cpu/bags.h"

#include "core/error.h"
#include "core/fault.h"

namespace rowpool::cpu {
namespace {

constexpr int64_t kLeastIdsPerCount = 1 << 15;

// The last bag, from `low` on, that has at most `items` ids and bags before it.
int32_t find_bag(const Batch& batch, int32_t low, int64_t items) {
  int32_t high = batch.num_bags;
  while (low < high) {
    const int32_t middle = high - ((high - low) / 2);
    if (batch.offset(middle) <= items - middle) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

}  // namespace

void throw_fault(const Fault& fault) { throw Error(ROWPOOL_BAD_INDEX, describe(fault)); }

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
    const Range range{batch.offset(bag), batch.offset(bag + 1)};
    if (!batch.is_sound(bag, range.begin, range.end)) {
      throw_fault(batch.offset_fault(op, index, bag));
    }
    for (int64_t position = range.begin; position < range.end; ++position) {
      const int64_t id = batch.ids[position];
      const ResolvedId found = batch.resolve(id, table.rows, table.remapping);
      if (found.faults > 0) throw_fault(found.fault(op, index, table, position, id));
    }
  }
  fail(ROWPOOL_BAD_INDEX, "the ids or offsets changed during the call");
}

BagSplit::BagSplit(const Batch& batch, int64_t least_ids_per_task, Cuts cuts)
    : batch_(batch), cuts_(cuts) {
  const auto clamp = [](int64_t value, int64_t low, int64_t high) {
    return static_cast<int32_t>(std::clamp(value, low, high));
  };
  const int32_t in_use = clamp(batch.offset(batch.num_bags), 0, batch.num_ids);
  const int64_t items = int64_t{in_use} + batch.num_bags;
  tasks_ = count_tasks(items, least_ids_per_task);
  starts_[0] = {0, 0};
  for (int task = 1; task < tasks_; ++task) {
    const Start previous = starts_[task - 1];
    const int64_t before = share_start(items, tasks_, task);
    const int32_t bag = find_bag(batch, previous.bag, before);
    const int64_t position = cuts == Cuts::kAnywhere ? before - bag : batch.offset(bag);
    starts_[task] = {bag, clamp(position, previous.position, in_use)};
  }
  starts_[tasks_] = {batch.num_bags, in_use};
}

BagSpan BagSplit::span_from(int task, int32_t bag) const {
  const Start start = starts_[task];
  const Start next = starts_[task + 1];
  const BagPlace place = batch_.place_of(bag);
  const int64_t end_of_block = batch_.has_blocks() ? batch_.blocks.first_bags[place.block + 1]
                                                   : int64_t{place.block + 1} * batch_.batch_size;
  const auto end_bag = static_cast<int32_t>(std::min<int64_t>(
      {next.bag + (cuts_ == Cuts::kAnywhere ? 1 : 0), end_of_block, batch_.num_bags}));
  const int64_t end = std::clamp<int64_t>(batch_.offset(end_bag), start.position, next.position);
  return {task, place, bag, end_bag, {start.position, end}};
}

void count_padding_ids(const Threads& threads, const Batch& batch, uint32_t* counts) {
  const int64_t padding_id = batch.rule.first_id + batch.rule.padding_row;
  const BagSplit split(batch, kLeastIdsPerCount, Cuts::kBetweenBags);
  const bool sound = split.run(threads, [&](BagSpan span) {
    for (int32_t bag = span.first_bag; bag < span.end_bag; ++bag) {
      const Range whole{batch.offset(bag), batch.offset(bag + 1)};
      if (!batch.is_sound(bag, whole.begin, whole.end)) return false;
      const Range part = span.clip(whole);
      uint32_t count = 0;
      for (int64_t position = part.begin; position < part.end; ++position) {
        count += batch.ids[position] == padding_id ? 1 : 0;
      }
      counts[bag] = count;
    }
    return true;
  });
  if (!sound) std::fill_n(counts, batch.num_bags, 0);
}

}  // namespace rowpool::cpu

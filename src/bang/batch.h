#pragma once

#include <cstdint>

#include "bang/faults.h"
#include "bang/lists.h"
#include "bang/pipeline.h"
#include "ops/tables.h"

// How the table kernels read a descriptor and a batch.
namespace rowpool::bang {

// The arrays are in GDRAM. They are null for one table with one feature, which travels here.
struct CardLayout {
  const Table* tables;
  const Feature* features;
  Table only_table;
  uint64_t fingerprint;
  int32_t num_tables;
  uint32_t total_rows;
  int32_t widest_dim;
  Pooling pooling;

  [[nodiscard]] ROWPOOL_CORE Table table(int32_t index) const {
    if (tables == nullptr) return only_table;
    return tables[index];
  }

  [[nodiscard]] ROWPOOL_CORE Feature feature(int32_t index) const {
    if (features == nullptr) return {};
    return features[index];
  }

  [[nodiscard]] ROWPOOL_CORE int32_t table_of_key(uint32_t key) const {
    return last_where(0, num_tables - 1, [&](int index) { return tables[index].first_key <= key; });
  }

  // Returns whether this core's share of the blocks is sound.
  ROWPOOL_CORE bool check_blocks(const Batch& batch, rowpool_operator op,
                                 FaultReporter& faults) const {
    bool sound = true;
    const Range mine = my_share(batch.blocks.count);
    for (auto block = static_cast<int32_t>(mine.begin); block < mine.end; ++block) {
      const int32_t index = feature(block / batch.blocks.parts).table;
      if (batch.is_sound_block(block, table(index).dim)) continue;
      faults.report(batch.block_fault(op, index, block));
      sound = false;
    }
    return sound;
  }
};

// Stands on one bag at a time. It stays within the buffers whatever the offsets hold.
class BatchReader {
 public:
  // Unless it goes `in_order`, it reads offsets and weights one at a time.
  ROWPOOL_CORE BatchReader(const CardLayout& layout, const Batch& batch, bool in_order = true)
      : ids_(batch.ids, batch.num_ids),
        offsets_(batch.offsets, batch.num_offsets),
        weights_(static_cast<const float*>(batch.weights), batch.num_ids),
        layout_(layout),
        batch_(batch),
        in_order_(in_order) {
    if (batch.num_bags > 0) live_ = {batch.repairs ? far_offset(0) : 0, far_offset(batch.num_bags)};
  }

  // The positions that are in some bag.
  [[nodiscard]] ROWPOOL_CORE Range live() const { return live_; }
  [[nodiscard]] ROWPOOL_CORE bool is_live(int64_t position) const {
    return position >= live_.begin && position < live_.end;
  }

  // Shares the bags so that each core has as many bags and ids together.
  [[nodiscard]] ROWPOOL_CORE Range my_bags() const {
    const auto first_of = [&](int core) {
      if (core == 0 || core == core_count()) return core == 0 ? 0 : batch_.num_bags;
      const int64_t before = share_start(live_.end + batch_.num_bags, core);
      return last_where(0, batch_.num_bags,
                        [&](int bag) { return far_offset(bag) + bag <= before; });
    };
    return {first_of(core_index()), first_of(core_index() + 1)};
  }

  ROWPOOL_CORE void go_to_bag(int32_t bag) {
    bag_ = bag;
    positions_.begin = confine(bag, offset(bag));
    positions_.end = larger(positions_.begin, confine(bag + 1, offset(bag + 1)));
    const int32_t earlier_feature = place_.feature;
    place_ = batch_.place_of(bag);
    if (place_.feature == earlier_feature) return;
    feature_ = layout_.feature(place_.feature);
    table_ = layout_.table(feature_.table);
  }

  // Goes to a bag, and returns its positions. None is returned twice, so overlapping bags cannot
  // multiply the work.
  ROWPOOL_CORE Range take_bag(int32_t bag) {
    go_to_bag(bag);
    const int64_t begin = larger(positions_.begin, taken_);
    taken_ = larger(positions_.end, begin);
    return {begin, taken_};
  }

  // Goes to the bag of a live position, or to some bag if the offsets are bad.
  ROWPOOL_CORE void find_bag(int64_t position) {
    go_to_bag(
        last_where(0, batch_.num_bags - 1, [&](int bag) { return far_offset(bag) <= position; }));
  }

  // Calls visit(position) for the live ones, while it stands on their bag.
  template <class Visitor>
  ROWPOOL_CORE void for_each_live(Range positions, const Visitor& visit) {
    const int64_t begin = larger(positions.begin, live_.begin);
    for (int64_t position = begin; position < smaller(positions.end, live_.end); ++position) {
      follow(position, position == begin);
      visit(position);
    }
  }

  // Goes to the bag of a live position, which unless `is_first` comes after the last one.
  ROWPOOL_CORE void follow(int64_t position, bool is_first) {
    if (is_first) find_bag(position);
    while (position >= positions_.end && bag_ + 1 < batch_.num_bags) go_to_bag(bag_ + 1);
  }

  // These are of the bag that it stands on.
  [[nodiscard]] ROWPOOL_CORE int32_t bag() const { return bag_; }
  [[nodiscard]] ROWPOOL_CORE Range positions() const { return positions_; }
  [[nodiscard]] ROWPOOL_CORE const BagPlace& place() const { return place_; }
  [[nodiscard]] ROWPOOL_CORE const Table& table() const { return table_; }
  [[nodiscard]] ROWPOOL_CORE int64_t result_offset(int64_t stride) const {
    return batch_.result_offset(place_, feature_, table_.dim, stride);
  }
  [[nodiscard]] ROWPOOL_CORE uint32_t divisor() const {
    if (layout_.pooling != Pooling::kMean) return 1;
    return batch_.divisor(bag_, static_cast<uint32_t>(positions_.end - positions_.begin));
  }
  ROWPOOL_CORE uint32_t row_at(int64_t position) { return resolve(position).row; }

  ROWPOOL_CORE int64_t id_at(int64_t position) { return ids_[position]; }
  ROWPOOL_CORE float weight_at(int64_t position) {
    if (batch_.weights == nullptr) return 1;
    return in_order_ ? weights_[position] : static_cast<const float*>(batch_.weights)[position];
  }

  // Checks this core's share of the blocks, offsets and ids. Returns whether its bags follow one
  // another, if only by repairs.
  ROWPOOL_CORE bool check(rowpool_operator op, FaultReporter& faults) {
    bool sound = layout_.check_blocks(batch_, op, faults);
    if (batch_.num_bags == 0 && offset(0) != (batch_.repairs ? batch_.num_ids : 0)) {
      if (core_index() == 0) faults.report(batch_.fault_of_offset(op, layout_.feature(0).table, 0));
      sound &= batch_.repairs;
    }
    const Range bags = my_share(batch_.num_bags);
    for (auto bag = static_cast<int32_t>(bags.begin); bag < bags.end; ++bag) {
      const int64_t begin = offset(bag);
      const int64_t end = offset(bag + 1);
      const bool rises = confine(bag, begin) <= confine(bag + 1, end);
      if (batch_.repairs ? rises && confine(bag, begin) == begin && confine(bag + 1, end) == end
                         : batch_.is_sound(bag, begin, end)) {
        continue;
      }
      const int32_t table = layout_.feature(batch_.place_of(bag).feature).table;
      faults.report(batch_.offset_fault(op, table, bag));
      sound &= batch_.repairs && rises;
    }
    if (!faults.is_heard()) return sound;
    for_each_live(my_share(live_.end), [&](int64_t position) {
      const ResolvedId found = resolve(position);
      if (found.faults == 0) return;
      faults.report(found.fault(op, feature_.table, table_, position, ids_[position]),
                    found.faults);
    });
    faults.flush();
    return sound;
  }

 private:
  ROWPOOL_CORE ResolvedId resolve(int64_t position) {
    return batch_.resolve(ids_[position], table_.rows, table_.remapping);
  }

  ROWPOOL_CORE int64_t offset(int32_t bag) {
    return in_order_ && bag < batch_.num_offsets ? offsets_[bag] : batch_.offset(bag);
  }

  // Within the ids, and with any repair made.
  [[nodiscard]] ROWPOOL_CORE int64_t confine(int32_t bag, int64_t offset) const {
    if (batch_.repairs && bag == batch_.num_bags) return batch_.num_ids;
    return clamp<int64_t>(offset, 0, batch_.num_ids);
  }

  // For a search, which reads GDRAM itself.
  [[nodiscard]] ROWPOOL_CORE int64_t far_offset(int32_t bag) const {
    return confine(bag, batch_.offset(bag));
  }

  IndexReader ids_;
  IndexReader offsets_;
  ListReader<float> weights_;
  const CardLayout& layout_;
  const Batch& batch_;
  bool in_order_;
  Range live_{};
  int64_t taken_ = 0;
  int32_t bag_ = 0;
  Range positions_{};
  BagPlace place_{-1, 0, 0};
  Feature feature_{};
  Table table_ = layout_.only_table;
};

}  // namespace rowpool::bang

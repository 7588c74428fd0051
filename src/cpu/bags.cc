#include "cpu/bags.h"

#include "cpu/prefetch.h"

namespace rowpool::cpu {
namespace {

constexpr int64_t kLeastIdsPerCount = 1 << 15;
constexpr int64_t kLeastBytesPerTask = 1 << 18;
constexpr int64_t kIdsBetweenCuts = 1024;

// An id or a bag costs its row, and about a cache line more.
constexpr int64_t cost_of_row(int64_t bytes) { return bytes + kLineBytes; }

// No more than the pieces that the cuts can make.
int count_shares(int64_t cost, Cuts cuts, int64_t ids, int64_t bags) {
  const int64_t pieces = bags + (cuts == Cuts::kAnywhere ? ids : ids / kIdsBetweenCuts);
  return static_cast<int>(clamp<int64_t>(pieces, 1, count_tasks(cost, kLeastBytesPerTask)));
}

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

BagSplit::BagSplit(const Batch& batch, Cuts cuts) : batch_(batch), cuts_(cuts) {
  const auto end = clamp<int64_t>(batch.offset(batch.num_bags), 0, batch.num_ids);
  starts_[0] = {0, 0, false};
  starts_[1] = {batch.num_bags, static_cast<int32_t>(end), false};
}

BagSplit::BagSplit(const Batch& batch, int64_t least_ids_per_task, Cuts cuts)
    : BagSplit(batch, cuts) {
  const int64_t items = items_before(batch.num_bags);
  const int shares = count_tasks(items, least_ids_per_task);
  for (int share = 1; share < shares; ++share) cut_after(share_start(items, shares, share));
}

BagSplit::BagSplit(const TableLayout& layout, const Batch& batch, Cuts cuts)
    : BagSplit(batch, cuts) {
  if (most_tasks(layout, batch, cuts) == 1) return;
  // Calls visit(a feature's items, the cost of each), and returns the cost of all.
  const auto for_each_feature = [&](const auto& visit) {
    Range items{0, 0};
    int64_t cost = 0;
    int32_t next = 1;
    for (const Feature& feature : layout.features) {
      items = {items.end, larger(items.end, items_before(batch.first_bag_of(next++)))};
      const int64_t each = cost_of_row(layout.tables[feature.table].row_bytes());
      const Range costs{cost, cost + ((items.end - items.begin) * each)};
      visit(items.begin, costs, each);
      cost = costs.end;
    }
    return cost;
  };
  const int64_t whole = for_each_feature([](auto... /*feature*/) {});
  const int shares = count_shares(whole, cuts, ids_in_use(), batch.num_bags);
  int share = 1;
  for_each_feature([&](int64_t first_item, Range costs, int64_t each) {
    for (; share < shares && whole / shares * share < costs.end; ++share) {
      cut_after(first_item + (((whole / shares * share) - costs.begin) / each));
    }
  });
}

int BagSplit::most_tasks(const TableLayout& layout, const Batch& batch, Cuts cuts) {
  const int64_t widest = int64_t{layout.widest_dim + 1} * int64_t{sizeof(double)};
  const int64_t items = int64_t{batch.num_ids} + batch.num_bags;
  return count_shares(items * cost_of_row(widest), cuts, batch.num_ids, batch.num_bags);
}

int64_t BagSplit::items_before(int32_t bag) const {
  return clamp<int64_t>(batch_.offset(bag), 0, ids_in_use()) + bag;
}

void BagSplit::cut_after(int64_t items) {
  const Start previous = starts_[tasks_ - 1];
  const int32_t bag = find_bag(batch_, previous.bag, items);
  if (bag == batch_.num_bags) return;
  const int64_t begin = items_before(bag) - bag;
  const auto most = larger<int64_t>(items_before(bag + 1) - bag - 2 - begin, 0);  // Its last id.
  int64_t within = cuts_ == Cuts::kBetweenBags ? 0 : clamp<int64_t>(items - bag - begin, 0, most);
  if (cuts_ == Cuts::kInLongBags) within -= within % kIdsBetweenCuts;
  const auto position = static_cast<int32_t>(larger<int64_t>(begin + within, previous.position));
  if (bag == previous.bag && position == previous.position) return;
  starts_[tasks_ + 1] = starts_[tasks_];
  starts_[tasks_++] = {bag, position, within > 0};
}

BagSpan BagSplit::span_from(int task, int32_t bag) const {
  const Start start = starts_[task];
  const Start next = starts_[task + 1];
  const BagPlace place = batch_.place_of(bag);
  auto end_bag = static_cast<int32_t>(std::min<int64_t>(
      {next.bag + (next.continues_bag ? 1 : 0), end_of_block(batch_, place), batch_.num_bags}));
  BagPart part = BagPart::kNone;
  if (cuts_ == Cuts::kInLongBags && bag < end_bag) {
    if (bag == start.bag && start.continues_bag) {
      part = BagPart::kLater;
    } else if (bag == next.bag) {
      part = BagPart::kFirst;
    }
    end_bag = part == BagPart::kNone ? smaller(end_bag, next.bag) : bag + 1;
  }
  const int64_t end = std::clamp<int64_t>(batch_.offset(end_bag), start.position, next.position);
  return {task, place, bag, end_bag, {start.position, end}, part};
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

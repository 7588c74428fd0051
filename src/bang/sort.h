#pragma once

#include <cstdint>

#include "bang/pipeline.h"

// A stable sort of items that have a 32-bit `key`. Each core sorts tiles in its NRAM, and each
// later launch merges pairs of runs, a tile of its output at a time.
namespace rowpool::bang {

constexpr int kSortTile = 2048;

template <class Item>
struct SortArgs {
  const Item* from;
  Item* to;
  int64_t count;
  int64_t run;  // The items of `from` are sorted in runs of this length.
  int key_bits;
};

template <class Item>
ROWPOOL_CORE Runs bytes_of_items(int64_t count) {
  return {count * int64_t{sizeof(Item)}};
}

template <class Item>
class SortTiles {
 public:
  ROWPOOL_CORE explicit SortTiles(const SortArgs<Item>& args) : args_(args) {}

  ROWPOOL_CORE void run() {
    const Range mine = my_share(ceil_div<int64_t>(args_.count, kSortTile));
    for (int64_t first = mine.begin * kSortTile; first < mine.end * kSortTile; first += kSortTile) {
      const auto count = static_cast<int>(smaller<int64_t>(args_.count - first, kSortTile));
      int side = 0;
      load(items_[side], args_.from + first, bytes_of_items<Item>(count));
      for (int shift = 0; shift < args_.key_bits; shift += kDigitBits, side ^= 1) {
        sort_by_digit(items_[side], items_[side ^ 1], count, shift);
      }
      store(args_.to + first, items_[side], bytes_of_items<Item>(count));
    }
  }

 private:
  static constexpr int kDigitBits = 8;
  static constexpr int kDigits = 1 << kDigitBits;

  ROWPOOL_CORE void sort_by_digit(const Item* from, Item* to, int count, int shift) {
    for (int& end : ends_) end = 0;
    for (int at = 0; at < count; ++at) ++ends_[(from[at].key >> shift) % kDigits];
    for (int digit = 1; digit < kDigits; ++digit) ends_[digit] += ends_[digit - 1];
    for (int at = count - 1; at >= 0; --at) {
      to[--ends_[(from[at].key >> shift) % kDigits]] = from[at];
    }
  }

  Item items_[2][kSortTile];
  int ends_[kDigits];
  const SortArgs<Item>& args_;
};

template <class Item>
class MergeRuns {
 public:
  ROWPOOL_CORE explicit MergeRuns(const SortArgs<Item>& args) : args_(args) {}

  ROWPOOL_CORE void run() {
    const Range mine = my_share(ceil_div<int64_t>(args_.count, kSortTile));
    for (int64_t tile = mine.begin; tile < mine.end; ++tile) merge(tile * kSortTile);
  }

 private:
  ROWPOOL_CORE void merge(int64_t first) {
    const int64_t start = first / (2 * args_.run) * (2 * args_.run);
    const int64_t left_count = smaller(args_.run, args_.count - start);
    const int64_t right_count = smaller(args_.run, args_.count - start - left_count);
    const Item* left = args_.from + start;
    const Item* right = left + left_count;
    // How many of the first `merged` items come from the left run.
    const auto from_left = [&](int64_t merged) {
      return last_where(static_cast<int>(larger<int64_t>(merged - right_count, 0)),
                        static_cast<int>(smaller(merged, left_count)), [&](int taken) {
                          return left[taken - 1].key <= right[merged - taken].key;
                        });
    };
    const auto count = static_cast<int>(smaller<int64_t>(args_.count - first, kSortTile));
    const int before = from_left(first - start);
    const int split = from_left(first - start + count) - before;
    load(parts_, left + before, bytes_of_items<Item>(split));
    load(parts_ + split, right + (first - start - before), bytes_of_items<Item>(count - split));
    for (int at = 0, next_left = 0, next_right = split; at < count; ++at) {
      const bool takes_left =
          next_right == count ||
          (next_left < split && parts_[next_left].key <= parts_[next_right].key);
      merged_[at] = parts_[takes_left ? next_left++ : next_right++];
    }
    store(args_.to + first, merged_, bytes_of_items<Item>(count));
  }

  Item parts_[kSortTile];
  Item merged_[kSortTile];
  const SortArgs<Item>& args_;
};

// Two lists of `count` items take turns, so that the result ends in `sorted`.
template <class Item>
struct Sort {
  Item* sorted;
  Item* spare;
  int64_t count;

  // Where to write the items before run().
  [[nodiscard]] Item* input() const {
    return ceil_log2(ceil_div<int64_t>(count, kSortTile)) % 2 == 0 ? sorted : spare;
  }

  void run(const Queue& queue, uint32_t greatest_key) const {
    if (count < 2) return;
    SortArgs<Item> args{input(), input(), count, 1, ceil_log2(int64_t{greatest_key} + 1)};
    queue.launch<SortTiles<Item>>("sort_tiles", args);
    for (args.run = kSortTile; args.run < count; args.run *= 2) {
      args.from = args.to;
      args.to = args.to == sorted ? spare : sorted;
      queue.launch<MergeRuns<Item>>("merge_runs", args);
    }
  }
};

}  // namespace rowpool::bang

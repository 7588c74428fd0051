#pragma once

#include <cstdint>

#include "bang/batch.h"
#include "bang/lists.h"
#include "core/arena.h"

namespace rowpool::bang {

// One use of a row. An id that trains nothing has the key after the last row's.
struct Lookup {
  uint32_t key;
  int32_t position;
  int32_t bag;
};

// What a plan was made for.
struct Stamp {
  uint64_t fingerprint;
  int32_t num_ids;
  int32_t num_bags;  // Its bits are flipped if the batch has blocks.
};

struct PlanHeader {
  Stamp stamp;
  uint32_t is_unsound;  // The offsets or the blocks were bad.
};

// A lookup for each id of the buffer, in order of key and then of position.
struct Plan {
  PlanHeader* header;
  Lookup* lookups;
  Stamp stamp{};  // What the header must say.

  Plan() = default;
  Plan(Arena& arena, int32_t num_ids)
      : header(arena.take<PlanHeader>(1)), lookups(arena.take<Lookup>(num_ids)) {}

  static Plan in(const void* buffer, const Batch& batch, const CardLayout& layout) {
    Arena arena(buffer);
    Plan plan(arena, batch.num_ids);
    plan.stamp = {layout.fingerprint, batch.num_ids,
                  batch.has_blocks() ? ~batch.num_bags : batch.num_bags};
    return plan;
  }

  [[nodiscard]] ROWPOOL_CORE bool fits() const {
    const Stamp found = header->stamp;
    return found.fingerprint == stamp.fingerprint && found.num_ids == stamp.num_ids &&
           found.num_bags == stamp.num_bags;
  }

  // If not, no lookup may be trusted.
  [[nodiscard]] ROWPOOL_CORE bool is_usable() const { return header->is_unsound == 0 && fits(); }
};

// Reads a list that is sorted by key, as runs of one key.
template <class Item>
class RunReader {
 public:
  // Keys from `key_end` on are left out.
  ROWPOOL_CORE RunReader(const Item* items, int32_t count, uint32_t key_end)
      : near_(items, count),
        far_(items),
        count_(last_where(0, count, [&](int end) { return items[end - 1].key < key_end; })) {}

  [[nodiscard]] ROWPOOL_CORE int64_t count() const { return count_; }
  ROWPOOL_CORE Item operator[](int64_t index) { return near_[index]; }

  // Calls visit(key, Range) for the runs that begin in `share`.
  template <class Visitor>
  ROWPOOL_CORE void for_each_run(Range share, const Visitor& visit) {
    int64_t begin =
        share.begin == 0 || share.begin >= share.end ? share.begin : end_of_run(share.begin - 1);
    while (begin < share.end) {
      const uint32_t key = near_[begin].key;
      const int64_t end = end_of_run(begin);
      visit(key, Range{begin, end});
      begin = end;
    }
  }

 private:
  // Most runs are short. A long one is searched, so that no core reads all of it.
  ROWPOOL_CORE int64_t end_of_run(int64_t member) {
    constexpr int64_t kShortRun = 32;
    const uint32_t key = near_[member].key;
    const auto short_end = smaller<int64_t>(member + kShortRun, count_);
    for (int64_t end = member + 1; end < short_end; ++end) {
      if (near_[end].key != key) return end;
    }
    return last_where(static_cast<int>(short_end), count_,
                      [&](int end) { return far_[end - 1].key == key; });
  }

  ListReader<Item> near_;
  const Item* far_;
  int32_t count_;
};

}  // namespace rowpool::bang

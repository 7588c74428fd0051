#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/gradient_writer.h"
#include "gpu/kernels/run_list.h"

namespace rowpool::gpu {

// The gradients of a tile's entries, in shared memory.
template <class Updater>
class TileTerms {
 public:
  using Args = typename Updater::Args;
  using Scalar = typename Updater::Scalar;

  // For each entry that has a key. Returns its table.
  ROWPOOL_DEVICE int32_t find(const Args& args, int slot, Entry entry, int32_t bag) {
    int32_t table = 0;
    terms_[slot] = find_term<Scalar, Updater::kIsPlain>(args, entry, bag, table);
    if constexpr (Updater::kWritesGradient) contestants_[slot] = {bag, entry.position};
    return table;
  }

  template <int kQuads>
  [[nodiscard]] ROWPOOL_DEVICE auto sum(const Args& args, TermRange range, Spot spot,
                                        int count) const {
    if constexpr (Updater::kWritesGradient) {
      if (args.pooling == Pooling::kMax) {
        return sum_won_terms<Scalar, kQuads, Updater::kIsPlain>(args, range, spot.column, count,
                                                                terms_, contestants_);
      }
    }
    const auto sum_as = [&](const auto& reading) {
      const int64_t offset =
          (spot.layer * layer_bytes(args)) + (int64_t{spot.column} * element_bytes(reading.type()));
      return sum_terms<kQuads, ReadOnly>(
          reading, range, offset, count,
          [&](uint32_t index) -> const auto& { return terms_[index]; });
    };
    const FloatType type = args.first_piece.gradient.type;
    if constexpr (Updater::kIsPlain) {
      Values<Scalar, kQuads * kQuad> total;
      switch_format<Scalar>(type,
                            [&](auto format) { total = sum_as(PlainTerms<decltype(format)>{}); });
      return total;
    } else {
      return sum_as(AnyTerms<Scalar>{type, args.max_gradient});
    }
  }

 private:
  ROWPOOL_DEVICE static int64_t layer_bytes([[maybe_unused]] const Args& args) {
    if constexpr (Updater::kWritesGradient) {
      return args.gradient_layer_bytes;
    } else {
      return 0;
    }
  }

  Term<Scalar> terms_[kWindow];
  Contestant contestants_[Updater::kWritesGradient ? kWindow : 1];
};

// A block's part of update_tiles: of one tile, some of the rows, and a section of their columns.
struct TilePart {
  int tile;
  int section;
  int share;
  int other_shares;

  ROWPOOL_DEVICE static TilePart of_this_block(int sections, RowShares shares) {
    const int later = larger(block_index() - shares.first_shared, 0);
    const int others = block_index() < shares.first_shared ? 0 : (1 << shares.log2) - 1;
    const int whole = block_index() - later + (later >> shares.log2);
    return {whole / sections, whole % sections, later & others, others};
  }

  [[nodiscard]] ROWPOOL_DEVICE int32_t first_entry() const { return tile * kTileEntries; }
  [[nodiscard]] ROWPOOL_DEVICE bool speaks_for_tile() const { return share == 0 && section == 0; }

  // Mixed, so that rows with a like number of hits do not all fall to one share.
  [[nodiscard]] ROWPOOL_DEVICE bool has_run_at(int slot) const {
    return ((slot ^ (slot >> 3)) & other_shares) == share;
  }
};

// Lists the run that starts at `slot` of a window, if one does. `key_before` precedes the window.
template <class Updater, class Runs>
ROWPOOL_DEVICE void list_run(const Updater& updater, const SplitRowWorkspace& split_rows,
                             const TilePart& part, const uint32_t* keys, uint32_t key_before,
                             int slot, uint32_t key, int32_t table, Runs& runs) {
  const bool is_head = key != (slot == 0 ? key_before : keys[slot - 1]);
  const bool split_before = slot == 0 && !is_head && key == keys[kOverhang - 1];
  if (slot >= kTileEntries || !(is_head || split_before)) return;
  // From 0: ptxas 13.0 can let a search that starts at the thread's index overwrite that index.
  const int last = slot + last_where(0, kWindow - 1 - slot,
                                     [&](int later) { return keys[slot + later] == key; });
  const bool split_after = last == kWindow - 1;
  auto row = updater.target(table, key, part.first_entry() + slot);
  if (split_before || split_after) {
    row.shape.data = split_rows.partial(part.tile, !split_before);
    row.shape.is_partial = true;
  }
  if (split_after && !split_before && part.speaks_for_tile()) {
    split_rows.starting_tables[part.tile] = table;
  }
  if (!part.has_run_at(slot)) return;
  runs.add(slot, row, {static_cast<uint32_t>(slot), split_after ? kTileEntries : last + 1U},
           kLongestForWarp);
}

// Shortens the first wait of the block about a device's worth after this one.
ROWPOOL_DEVICE void prefetch_later_entries(const Grouping& grouping, int32_t first) {
  const int32_t ahead = 1024 * kTileEntries;
  constexpr int32_t kPerSector = 4;
  const int32_t own = kPerSector * thread_index();
  if (own < smaller(grouping.num_ids - first - ahead, kWindow)) {
    prefetch(grouping.entries + first + ahead + own);
  }
}

template <class Updater>
ROWPOOL_KERNEL(kUpdateThreads, Updater::kResidentBlocks)
void update_tiles(const typename Updater::Args argument) {
  const auto& args = indexable(argument);
  constexpr int kMostEntriesEach = kWindow / kLeastUpdateThreads;
  const int entries_each = kWindow / kUpdateThreads;
  ROWPOOL_SHARED(uint32_t keys[kWindow]);
  ROWPOOL_SHARED(TileTerms<Updater> terms);
  ROWPOOL_SHARED(RunList<Updater, kWindow> runs);
  release_next_kernel();
  const SplitRowWorkspace& split = args.split_rows;
  const int sections = Updater::sections(args);
  if constexpr (Updater::kWritesGradient) {
    const int tile_blocks = args.row_shares.blocks_for(split.num_tiles * sections);
    if (block_index() >= tile_blocks) return zero_untouched_rows(args, block_index() - tile_blocks);
  }
  const TilePart part = TilePart::of_this_block(sections, args.row_shares);
  const Updater updater(args, part.section, /*after_tiles=*/false);
  const Grouping& grouping = args.grouping;
  const int32_t first = part.first_entry();
  Entry entries[kMostEntriesEach];
  ROWPOOL_UNROLL
  for (int i = 0; i < entries_each; ++i) {
    const int32_t index = first + thread_index() + (i * kUpdateThreads);
    entries[i] = index < grouping.num_ids ? grouping.entries[index] : Entry{kNoKey, 0};
  }
  const uint32_t key_before = grouping.key_at(first - 1);
  prefetch_later_entries(grouping, first);
  if (!grouping.is_usable()) return;

  int32_t bags[kMostEntriesEach];
  ROWPOOL_UNROLL
  for (int i = 0; i < entries_each; ++i) {
    bags[i] = entries[i].key == kNoKey ? 0 : load_read_only(grouping.bags + entries[i].position);
    keys[thread_index() + (i * kUpdateThreads)] = entries[i].key;
  }
  if (thread_index() == kOverhang - 1) {
    runs.clear();
    if (block_index() == 0) updater.begin();
    if (part.speaks_for_tile()) split.starting_tables[part.tile] = -1;
  }
  sync_block();

  ROWPOOL_UNROLL
  for (int i = 0; i < entries_each; ++i) {
    const int slot = thread_index() + (i * kUpdateThreads);
    if (entries[i].key == kNoKey) continue;
    const int32_t table = terms.find(args, slot, entries[i], bags[i]);
    list_run(updater, split, part, keys, key_before, slot, entries[i].key, table, runs);
  }
  sync_block();

  runs.update_rows(updater, split,
                   [&](auto quads, Range /*run*/, TermRange own, Spot spot, int count) {
                     return terms.template sum<decltype(quads)::value>(args, own, spot, count);
                   });
}

// A row that starts in one tile, and fills the overhang into the next.
struct SplitRow {
  uint32_t key;
  Range tiles;

  ROWPOOL_DEVICE static SplitRow starting_in(int tile, int num_tiles, const Grouping& grouping) {
    const auto key_before = [&](int at) { return grouping.key_at((at * kTileEntries) - 1); };
    const auto reached_key = [&](int at) {
      return grouping.key_at((at * kTileEntries) + kOverhang - 1);
    };
    if (tile + 1 >= num_tiles) return {kNoKey, {}};
    const uint32_t key = reached_key(tile + 1);
    if (key == kNoKey || key_before(tile + 1) != key || key_before(tile) == key) {
      return {kNoKey, {}};
    }
    const int last = last_where_near(tile + 1, num_tiles - 1,
                                     [&](int later) { return reached_key(later) == key; });
    return {key, {static_cast<uint32_t>(tile), last + 1U}};
  }
};

// Here a run's terms are tiles. Each thread looks at one tile.
template <class Updater>
ROWPOOL_KERNEL(kUpdateThreads, kResidentFinishingBlocks)
void update_split_rows(const typename Updater::Args argument) {
  const auto& args = indexable(argument);
  using Scalar = typename Updater::Scalar;
  ROWPOOL_SHARED(RunList<Updater, kMostUpdateThreads> runs);
  if (thread_index() == 0) runs.clear();
  sync_block();
  const Grouping& grouping = args.grouping;
  const SplitRowWorkspace& split = args.split_rows;
  const int sections = Updater::sections(args);
  const int tile = (thread_index() * (block_count() / sections)) + (block_index() / sections);
  // The plan was complete before update_tiles began, so this need not wait.
  const SplitRow found = SplitRow::starting_in(tile, split.num_tiles, grouping);
  const bool is_usable = grouping.is_usable();
  wait_for_previous_kernel();
  if (block_index() == 0 && thread_index() == 0) grouping.report_misfit(args.faults, 0);
  if (!is_usable) return;

  const Updater updater(args, block_index() % sections, /*after_tiles=*/true);
  if (tile == 0) updater.finish();
  const int32_t table = found.key == kNoKey ? -1 : split.starting_tables[tile];
  if (table >= 0) {
    const auto row = updater.target(table, found.key, (tile + 1) * kTileEntries);
    runs.add(thread_index(), row, found.tiles, kMostTilesForWarp);
  }
  sync_block();

  runs.update_rows(updater, split,
                   [&](auto /*quads*/, Range run, TermRange own, Spot spot, int count) {
                     return sum_terms<Updater::kQuads, Mutable, /*kWordsInFlight=*/48>(
                         PlainTerms<ExactFormat<Scalar>>{}, own, split.offset_of<Scalar>(spot),
                         count, [&](uint32_t index) {
                           return Term<Scalar>{split.partial(index, index == run.begin), 1};
                         });
                   });
}

}  // namespace rowpool::gpu

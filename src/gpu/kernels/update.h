#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/gradient_writer.h"
#include "gpu/kernels/run_list.h"
#include "gpu/kernels/terms.h"
#include "gpu/primitives/search.h"

namespace rowpool::gpu {

// The gradients of a tile's entries, in shared memory.
template <class Updater, class Format>
class TileTerms {
 public:
  using Args = typename Updater::Args;

  // Each live thread calls it for its entry. Returns whether the term can be loaded wide.
  ROWPOOL_DEVICE bool find(const Args& args, uint32_t position, int32_t& table) {
    Origin origin{};
    const auto term = find_term<typename Format::Scalar>(args, position, origin);
    terms_[thread_index()] = term;
    table = args.layout.feature(origin.feature).table;
    if constexpr (Updater::kWritesGradient) {
      contestants_[thread_index()] = {origin.row, static_cast<int32_t>(position)};
    }
    const int64_t steps = (args.layout.table(table).dim * kElementBytes) | layer_bytes(args);
    return is_multiple(term.data, static_cast<int>(steps & INT32_MAX), kQuad * kElementBytes);
  }

  [[nodiscard]] ROWPOOL_DEVICE auto sum(const Args& args, bool all_wide, Range range, Spot spot,
                                        int count) const {
    if constexpr (Updater::kWritesGradient) {
      if (args.only_piece.batch.winners != nullptr) {
        return sum_won_terms<Format>(args, range, spot.column, count, terms_, contestants_);
      }
    }
    const int64_t offset = (spot.layer * layer_bytes(args)) + (spot.column * kElementBytes);
    const auto term_at = [&](uint32_t index) -> const auto& { return terms_[index]; };
    return all_wide ? sum_terms<Format, ReadOnly, true>(range, offset, count, term_at)
                    : sum_terms<Format, ReadOnly, false>(range, offset, count, term_at);
  }

 private:
  static constexpr int64_t kElementBytes = element_bytes(Format::kType);

  ROWPOOL_DEVICE static int64_t layer_bytes([[maybe_unused]] const Args& args) {
    if constexpr (Updater::kWritesGradient) {
      return args.gradient_layer_bytes;
    } else {
      return 0;
    }
  }

  Term<typename Format::Scalar> terms_[kBlockThreads];
  Contestant contestants_[Updater::kWritesGradient ? kBlockThreads : 1];
};

// As many as go unspilled.
template <class Updater>
constexpr int resident_update_blocks() {
  if (sizeof(typename Updater::Scalar) == sizeof(double)) return 2;
  return Updater::kWritesGradient ? 5 : 4;
}

template <class Updater, class GradientFormat>
ROWPOOL_KERNEL(kBlockThreads, resident_update_blocks<Updater>())
void update_tiles(const typename Updater::Args args) {
  ROWPOOL_SHARED uint32_t keys[kBlockThreads];
  ROWPOOL_SHARED TileTerms<Updater, GradientFormat> terms;
  ROWPOOL_SHARED RunList<Updater> runs;
  release_next_kernel();
  const Updater updater(args, /*after_tiles=*/false);
  const int tile = updater.block();
  if constexpr (Updater::kWritesGradient) {
    const int tile_blocks = args.split_rows.num_tiles * args.sections.count;
    if (block_index() >= tile_blocks) return zero_untouched_rows(args, block_index() - tile_blocks);
  }
  const int own = thread_index();
  const int32_t entry = (tile * kTileEntries) + own;
  const uint32_t key = args.key_at(entry);
  const uint32_t key_before = args.key_at(entry - 1);
  const uint32_t position = entry < args.num_ids ? args.grouping.sorted.positions[entry] : 0;
  if (!args.grouping.is_usable()) return;

  const bool live = key != args.total_rows;
  int32_t table = 0;
  const bool wide = !live || terms.find(args, position, table);
  keys[own] = key;
  int32_t* starting_table = args.split_rows.starting_tables + tile;
  if (own == 0) {
    runs.clear();
    if (updater.is_first_section()) *starting_table = -1;
    if (tile == 0) updater.begin();
  }
  const bool all_wide = count_in_block(!wide) == 0;

  // The thread at the head of each run lists it.
  const bool split_before = own == 0 && key == key_before && key == keys[kOverhang - 1];
  if (live && own < kTileEntries && (key != key_before || split_before)) {
    const int last = last_where(own, kBlockThreads - 1, [&](int i) { return keys[i] == key; });
    const bool split_after = last == kBlockThreads - 1;
    Run run{{static_cast<uint32_t>(own), split_after ? kTileEntries : last + 1U}, nullptr};
    if (split_before || split_after) run.partial = args.split_rows.partial(tile, !split_before);
    if (split_after && !split_before && updater.is_first_section()) *starting_table = table;
    runs.add(updater.target(table, key, entry), run);
  }
  sync_block();

  runs.update_rows(updater, args.split_rows, [&](Range /*run*/, Range part, Spot spot, int count) {
    return terms.sum(args, all_wide, part, spot, count);
  });
}

// Here a run's terms are tiles. Each thread looks at one tile.
template <class Updater>
ROWPOOL_KERNEL(kBlockThreads, kResidentFinishingBlocks)
void update_split_rows(const typename Updater::Args args) {
  using Scalar = typename Updater::Scalar;
  ROWPOOL_SHARED RunList<Updater> runs;
  if (thread_index() == 0) runs.clear();
  sync_block();
  wait_for_previous_kernel();
  if (block_index() == 0 && thread_index() == 0) args.grouping.report_misfit(args.faults, 0);
  if (!args.grouping.is_usable()) return;

  const SplitRowWorkspace& split = args.split_rows;
  const Updater updater(args, /*after_tiles=*/true);
  const int tile = (thread_index() * updater.blocks()) + updater.block();
  if (tile == 0) updater.finish();
  const int32_t table = tile < split.num_tiles ? split.starting_tables[tile] : -1;
  if (table >= 0) {
    const int32_t entry = (tile + 1) * kTileEntries;
    const uint32_t key = args.key_at(entry);
    const int last = last_where_near(tile + 1, split.num_tiles - 1, [&](int later) {
      return args.key_at((later * kTileEntries) + kOverhang - 1) == key;
    });
    runs.add(updater.target(table, key, entry),
             {{static_cast<uint32_t>(tile), last + 1U}, nullptr});
  }
  sync_block();

  runs.update_rows(updater, split, [&](Range run, Range part, Spot spot, int count) {
    return sum_terms<ExactFormat<Scalar>, Mutable, true>(
        part, split.offset_of<Scalar>(spot), count,
        [&](uint32_t index) { return Term<Scalar>{split.partial(index, index == run.begin), 1}; });
  });
}

}  // namespace rowpool::gpu

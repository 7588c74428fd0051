#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arena.h"
#include "gpu/kernels/plan.h"
#include "gpu/kernels/run_list.h"
#include "gpu/primitives/search.h"

// The update cuts the sorted entries into equal tiles, whatever their rows, so that it is balanced
// for any ids. update_tiles updates the rows that lie within a tile and leaves partial sums of the
// rest, which update_split_rows adds in the tiles' order.
namespace rowpool::gpu {

// A run that ends fewer than this many entries into the next tile is finished by its own tile, so
// that only hot rows are split.
constexpr int kOverhang = 16;
constexpr int kTileEntries = kBlockThreads - kOverhang;

struct SplitRowWorkspace {
  int32_t num_tiles;
  int32_t partial_stride;
  int64_t* step;  // As it was before this update.
  // For each tile: the table of the split row that starts there, or -1.
  int32_t* starting_tables;
  float* partials;

  SplitRowWorkspace(Arena& arena, int32_t num_ids, int32_t widest_dim)
      : num_tiles(larger(ceil_div(num_ids, kTileEntries), 1)),
        partial_stride(round_up(widest_dim, kQuad)),
        step(arena.take<int64_t>(1)),
        starting_tables(arena.take<int32_t>(num_tiles)),
        partials(arena.take<float>(int64_t{2} * num_tiles * partial_stride)) {}

  // A tile holds at most two split rows: one that came from before, and one that starts there.
  [[nodiscard]] ROWPOOL_DEVICE float* partial(uint32_t tile, bool starts_here) const {
    return partials + (((int64_t{2} * tile) + (starts_here ? 1 : 0)) * partial_stride);
  }
};

struct UpdateArgs {
  DeviceLayout layout;
  std::byte* storage;
  rowpool_optimizer optimizer;
  Grouping grouping;
  GradientPiece only_piece;
  const GradientPiece* pieces;  // Null if there is only one.
  int32_t num_pieces;
  int32_t num_ids;
  uint32_t total_rows;
  SplitRowWorkspace split_rows;
  bool mean;

  [[nodiscard]] ROWPOOL_DEVICE uint32_t key_at(int32_t entry) const {
    return entry >= 0 && entry < num_ids ? load_read_only(grouping.sorted.keys + entry)
                                         : total_rows;
  }

  [[nodiscard]] ROWPOOL_DEVICE GradientPiece piece_at(uint32_t position) const {
    if (pieces == nullptr) return only_piece;
    return pieces[last_where(0, num_pieces - 1,
                             [&](int piece) { return pieces[piece].first_position <= position; })];
  }

  // The gradient of the id at `position`. Also tells which table it belongs to.
  [[nodiscard]] ROWPOOL_DEVICE Term term_at(uint32_t position, int32_t& table) const {
    const GradientPiece piece = piece_at(position);
    const Batch& batch = piece.batch;
    position -= piece.first_position;
    const Origin origin = piece.origins[position];
    float scale = batch.weights == nullptr ? 1.0F : load_read_only(batch.weights + position);
    if (mean) {
      const int32_t bag = (origin.feature * batch.batch_size) + origin.row;
      scale /=
          static_cast<float>(load_index(batch.offsets, bag + 1) - load_index(batch.offsets, bag));
    }
    const Feature feature = layout.features[origin.feature];
    table = feature.table;
    return {piece.gradient.at(origin.row, feature.first_column), scale};
  }
};

template <class Optimizer, class GradientFormat>
ROWPOOL_KERNEL(kBlockThreads, 4)
void update_tiles(const UpdateArgs args) {
  ROWPOOL_SHARED uint32_t keys[kBlockThreads];
  ROWPOOL_SHARED Term terms[kBlockThreads];
  ROWPOOL_SHARED RunList<kBlockThreads> runs;
  release_next_kernel();
  const int tile = block_index();
  const int own = thread_index();
  const int32_t entry = (tile * kTileEntries) + own;
  const uint32_t key = args.key_at(entry);
  const uint32_t key_before = args.key_at(entry - 1);
  const uint32_t position = entry < args.num_ids ? args.grouping.sorted.positions[entry] : 0;
  if (*args.grouping.bad_offsets != 0) return;

  // Each thread finds one entry's gradient.
  const bool live = key != args.total_rows;
  int32_t table = 0;
  bool wide = true;
  keys[own] = key;
  if (live) {
    const Term term = args.term_at(position, table);
    constexpr int kElementBytes = Piece<GradientFormat, kQuad>::kElementBytes;
    wide = is_multiple(term.data, args.layout.tables[table].dim * kElementBytes,
                       kQuad * kElementBytes);
    terms[own] = term;
  }
  if (own == 0) {
    runs.clear();
    args.split_rows.starting_tables[tile] = -1;
    if (tile == 0) *args.split_rows.step = *args.optimizer.step;
  }
  const bool all_wide = count_in_block(!wide) == 0;

  // The thread at the head of each run lists it.
  const RowUpdater<Optimizer> updater(args.optimizer);
  const bool split_before = own == 0 && key == key_before && key == keys[kOverhang - 1];
  if (live && own < kTileEntries && (key != key_before || split_before)) {
    const int last = last_where(own, kBlockThreads - 1, [&](int i) { return keys[i] == key; });
    const bool split_after = last == kBlockThreads - 1;
    Run run{{static_cast<uint32_t>(own), split_after ? kTileEntries : last + 1U}, nullptr};
    if (split_before || split_after) run.partial = args.split_rows.partial(tile, !split_before);
    if (split_after && !split_before) args.split_rows.starting_tables[tile] = table;
    const RoundingNoise noise(*args.optimizer.seed, *args.optimizer.step);
    runs.add(updater.target(args.storage, args.layout.tables, table, key, noise), run);
  }
  sync_block();

  runs.update_rows(updater, [&](Range /*run*/, Range part, int column, int count) {
    const auto term_at = [&](uint32_t index) -> const Term& { return terms[index]; };
    return all_wide ? sum_terms<GradientFormat, ReadOnly, true>(part, column, count, term_at)
                    : sum_terms<GradientFormat, ReadOnly, false>(part, column, count, term_at);
  });
}

// Here a run's terms are tiles. Each thread looks at one tile.
template <class Optimizer>
ROWPOOL_KERNEL(kBlockThreads, kResidentFinishingBlocks)
void update_split_rows(const UpdateArgs args) {
  ROWPOOL_SHARED RunList<kBlockThreads> runs;
  if (thread_index() == 0) runs.clear();
  sync_block();
  wait_for_previous_kernel();
  if (*args.grouping.bad_offsets != 0) return;

  const SplitRowWorkspace& split = args.split_rows;
  const RowUpdater<Optimizer> updater(args.optimizer);
  const int tile = (thread_index() * block_count()) + block_index();
  if (tile == 0) *args.optimizer.step = static_cast<int64_t>(*split.step + uint64_t{1});
  const int32_t table = tile < split.num_tiles ? split.starting_tables[tile] : -1;
  if (table >= 0) {
    const uint32_t key = args.key_at((tile + 1) * kTileEntries);
    const auto reaches = [&](int later) {
      return later < split.num_tiles && args.key_at((later * kTileEntries) + kOverhang - 1) == key;
    };
    int distance = 2;  // Most split rows end soon.
    while (reaches(tile + distance)) distance *= 2;
    const int last = last_where(tile + (distance / 2), tile + distance - 1, reaches);
    const RoundingNoise noise(*args.optimizer.seed, *split.step);
    runs.add(updater.target(args.storage, args.layout.tables, table, key, noise),
             {{static_cast<uint32_t>(tile), last + 1U}, nullptr});
  }
  sync_block();

  runs.update_rows(updater, [&](Range run, Range part, int column, int count) {
    return sum_terms<Float32, Mutable, true>(part, column, count, [&](uint32_t index) {
      return Term{reinterpret_cast<std::byte*>(split.partial(index, index == run.begin)), 1.0F};
    });
  });
}

}  // namespace rowpool::gpu

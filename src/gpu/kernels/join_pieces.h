#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/gradient_piece.h"
#include "gpu/kernels/sort.h"

// Several pieces become one grouping: their ids' keys are put end to end, and sorted as one
// segment.
namespace rowpool::gpu {

struct JoinArgs : SortArgs {
  uint32_t* keys;  // By position.
  GradientPiece* pieces;
  uint32_t total_rows;
};

template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void clear_join(const JoinArgs args) {
  args.clear<kThreads>();
}

struct AppendPieceArgs {
  JoinArgs joined;
  GradientPiece piece;
  Grouping grouping;
  FaultSink faults;
  int32_t index;
};

template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void append_piece(const AppendPieceArgs args) {
  const JoinArgs& joined = args.joined;
  const int32_t index = (block_index() * kThreads) + thread_index();
  const bool is_usable = args.grouping.is_usable();
  if (index == 0) {
    joined.pieces[args.index] = args.piece;
    if (!is_usable) joined.grouping.header->unsound = 1;
    args.grouping.report_misfit(args.faults, args.index);
  }
  if (!is_usable || index >= args.grouping.num_ids) return;
  const Entry entry = args.grouping.entries[index];
  const uint32_t position = args.piece.first_position + entry.position;
  joined.keys[position] = smaller(entry.key, joined.total_rows);
  if (entry.key != kNoKey) joined.grouping.bags[position] = args.grouping.bags[entry.position];
}

template <int kItems>
ROWPOOL_KERNEL(kSortThreads, kResidentSortBlocks)
void sort_joined_keys(const JoinArgs args) {
  ROWPOOL_SHARED(SortStarter<kItems> starter);
  release_next_kernel();
  if (args.grouping.header->unsound != 0) return;
  const Range all{0, static_cast<uint32_t>(args.grouping.num_ids)};
  const SortTile tile = SortTile::of(0, {0, args.total_rows}, all, block_index());
  for (int index = thread_index(); index < tile.count; index += kSortThreads) {
    starter.entries()[index] = {args.keys[tile.begin + index], tile.begin + index};
  }
  starter.start(args, tile, all.end <= static_cast<uint32_t>(kSortTile));
}

}  // namespace rowpool::gpu

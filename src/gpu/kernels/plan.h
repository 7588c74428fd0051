#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arena.h"
#include "gpu/kernels/batch_checks.h"
#include "gpu/tuning/tables.h"

namespace rowpool::gpu {

// A row's key and an id's position for each id. Ids that train nothing get the key `total_rows`,
// so once sorted they come last, and the rest lie where they would in a buffer of any length.
struct Entries {
  uint32_t* keys;
  uint32_t* positions;

  Entries(Arena& arena, int32_t num_ids)
      : keys(arena.take<uint32_t>(num_ids)), positions(arena.take<uint32_t>(num_ids)) {}
};

// Where an id's gradient is: `row` is its sample, or without pooling its position.
struct alignas(8) Origin {
  int32_t feature;
  int32_t row;
};

// Entries sorted by key, and within a key by position.
struct Grouping {
  uint32_t* bad_offsets;  // If not 0, nothing else may be trusted.
  Entries sorted;

  Grouping(Arena& arena, int32_t num_ids)
      : bad_offsets(arena.take<uint32_t>(1)), sorted(arena, num_ids) {}
};

struct Plan {
  Grouping grouping;
  Origin* origins;  // By position.

  Plan(Arena& arena, int32_t num_ids)
      : grouping(arena, num_ids), origins(arena.take<Origin>(num_ids)) {}

  static Plan in(const void* buffer, int32_t num_ids) {
    Arena arena(buffer);
    return {arena, num_ids};
  }
};

struct ListEntriesArgs {
  BatchChecker checker;
  Plan plan;
  Entries unsorted;
  uint32_t total_rows;
  bool pooled;
};

constexpr int kIdsPerListBlock = 4 * kBlockThreads;

// Work follows the ids, so each must look for its bag. The block narrows that search down first.
template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void list_entries(const ListEntriesArgs args) {
  const BatchChecker& checker = args.checker;
  const Batch& batch = checker.batch;
  if (!checker.check_offsets<kThreads>()) *args.plan.grouping.bad_offsets = 1;
  if (block_index() >= ceil_div(batch.num_ids, kIdsPerListBlock)) return;

  const int32_t first = block_index() * kIdsPerListBlock;
  const int32_t end = smaller(first + kIdsPerListBlock, batch.num_ids);
  const BagFinder<kThreads> bags(batch, first, kIdsPerListBlock);
  for (int32_t position = first + thread_index(); position < end; position += kThreads) {
    uint32_t key = args.total_rows;
    if (bags.is_live(position)) {
      const int bag = bags.bag_of(position);
      const int32_t feature = bag / batch.batch_size;
      const int32_t table = checker.table_of(feature);
      const uint32_t row = checker.row_at(position, table);
      if (is_row(row)) key = checker.layout.table(table).first_key + row;
      args.plan.origins[position] = {feature, args.pooled ? bag % batch.batch_size : position};
    }
    args.unsorted.keys[position] = key;
    args.unsorted.positions[position] = position;
  }
}

// One piece of an update. Positions run on from piece to piece.
struct GradientPiece {
  Batch batch;
  const Origin* origins;
  Matrix<const std::byte> gradient;
  uint32_t first_position;
};

struct AppendPieceArgs {
  GradientPiece piece;
  Grouping grouping;
  GradientPiece* piece_copy;
  Entries joined;
  uint32_t* joined_bad_offsets;
};

// Adds a piece's entries to those of the pieces before it, to be sorted together.
template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void append_piece(const AppendPieceArgs args) {
  const int32_t index = (block_index() * kThreads) + thread_index();
  if (index == 0) {
    *args.piece_copy = args.piece;
    if (*args.grouping.bad_offsets != 0) *args.joined_bad_offsets = 1;
  }
  if (index >= args.piece.batch.num_ids) return;
  const uint32_t first = args.piece.first_position;
  args.joined.keys[first + index] = args.grouping.sorted.keys[index];
  args.joined.positions[first + index] = first + args.grouping.sorted.positions[index];
}

}  // namespace rowpool::gpu

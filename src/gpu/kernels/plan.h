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

struct GroupingHeader {
  uint32_t unsound;  // The offsets were bad, or a piece's plan did not fit.
  uint64_t stamp;    // Of the tables and the sizes that it was made for.
};

// Entries sorted by key, and within a key by position.
struct Grouping {
  GroupingHeader* header;
  Entries sorted;
  uint64_t stamp = 0;  // What the header must say.

  Grouping(Arena& arena, int32_t num_ids)
      : header(arena.take<GroupingHeader>(1)), sorted(arena, num_ids) {}

  [[nodiscard]] ROWPOOL_DEVICE bool fits() const { return header->stamp == stamp; }

  // If not, no entry may be trusted.
  [[nodiscard]] ROWPOOL_DEVICE bool is_usable() const { return header->unsound == 0 && fits(); }

  // One thread calls it.
  ROWPOOL_DEVICE void report_misfit(const FaultSink& faults, int32_t piece) const {
    if (fits()) return;
    faults.report({ROWPOOL_OPERATOR_TABLES_UPDATE, ROWPOOL_FAULT_PLAN, 0, piece, 0, 0});
  }
};

struct Plan {
  Grouping grouping;
  Origin* origins;  // By position.

  Plan(Arena& arena, int32_t num_ids)
      : grouping(arena, num_ids), origins(arena.take<Origin>(num_ids)) {}

  static Plan in(const void* buffer, const Batch& batch, uint64_t fingerprint) {
    Arena arena(buffer);
    Plan plan(arena, batch.num_ids);
    plan.grouping.stamp =
        fingerprint ^ ((static_cast<uint64_t>(batch.batch_size) << 32) + batch.num_ids);
    return plan;
  }
};

struct ListEntriesArgs {
  BatchChecker checker;
  Plan plan;
  Entries unsorted;
  uint32_t total_rows;
  int32_t ids_per_block;
  bool pooled;
};

// Work follows the ids, so each must look for its bag. The block narrows that search down first.
template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void list_entries(const ListEntriesArgs args) {
  const BatchChecker& checker = args.checker;
  const Batch& batch = checker.batch;
  const Grouping& grouping = args.plan.grouping;
  if (block_index() == 0 && thread_index() == 0) grouping.header->stamp = grouping.stamp;
  if (!checker.check_offsets<kThreads>()) grouping.header->unsound = 1;
  if (block_index() >= ceil_div(batch.num_ids, args.ids_per_block)) return;

  const int32_t first = block_index() * args.ids_per_block;
  const int32_t end = smaller(first + args.ids_per_block, batch.num_ids);
  const BagFinder<kThreads> bags(batch, first, args.ids_per_block);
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
  GroupingHeader* joined_header;
  FaultSink faults;
  int32_t index;
};

// Adds a piece's entries to those of the pieces before it, to be sorted together.
template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void append_piece(const AppendPieceArgs args) {
  const int32_t index = (block_index() * kThreads) + thread_index();
  if (index == 0) {
    *args.piece_copy = args.piece;
    if (!args.grouping.is_usable()) args.joined_header->unsound = 1;
    args.grouping.report_misfit(args.faults, args.index);
  }
  if (index >= args.piece.batch.num_ids) return;
  const uint32_t first = args.piece.first_position;
  args.joined.keys[first + index] = args.grouping.sorted.keys[index];
  args.joined.positions[first + index] = first + args.grouping.sorted.positions[index];
}

}  // namespace rowpool::gpu

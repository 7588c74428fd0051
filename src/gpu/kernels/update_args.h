#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arena.h"
#include "gpu/kernels/backward_rules.h"
#include "gpu/kernels/batch_checks.h"
#include "gpu/kernels/gradient_piece.h"
#include "gpu/kernels/grouping.h"
#include "gpu/primitives/stripes.h"

// The update cuts the sorted entries into equal tiles, whatever their rows, so that it is balanced
// for any ids. update_tiles updates the rows that lie within a tile and leaves partial sums of the
// rest, which update_split_rows adds in the tiles' order.
//
// An update is plain if every access is wide, nothing is clipped and the batches have no blocks.
// Most are, and they have kernels of their own, which give the same bits.
namespace rowpool::gpu {

// Where a lane is along a row: its first column, in one of the table's layers.
struct Spot {
  uint32_t layer;
  int32_t column;
};

// What update_tiles leaves for update_split_rows.
struct SplitRowWorkspace {
  int32_t num_tiles;
  int32_t layer_bytes;  // Padded to whole quads, so that partial sums always load wide.
  int64_t partial_bytes;
  int64_t* step;             // As it was before this update.
  int32_t* starting_tables;  // For each tile: that of the split row that starts there, or -1.
  std::byte* partials;

  SplitRowWorkspace(Arena& arena, int32_t num_ids, const TableLayout& layout)
      : num_tiles(larger(ceil_div(num_ids, kTileEntries), 1)),
        layer_bytes(round_up(layout.widest_dim, kQuad) * scalar_bytes(layout.tables[0].type)),
        partial_bytes(layout.layers * layer_bytes),
        step(arena.take<int64_t>(1)),
        starting_tables(arena.take<int32_t>(num_tiles)),
        partials(arena.take<std::byte>(num_tiles == 1 ? 0 : 2 * partial_bytes * num_tiles)) {}

  // A tile holds at most two split rows: one that came from before, and one that starts there.
  [[nodiscard]] ROWPOOL_DEVICE std::byte* partial(uint32_t tile, bool starts_here) const {
    return partials + (((int64_t{2} * tile) + (starts_here ? 1 : 0)) * partial_bytes);
  }

  template <class Scalar>
  [[nodiscard]] ROWPOOL_DEVICE int64_t offset_of(Spot spot) const {
    return (int64_t{spot.layer} * layer_bytes) + (spot.column * int64_t{sizeof(Scalar)});
  }
};

struct UpdateArgs {
  DeviceLayout layout;
  std::byte* storage;
  Grouping grouping;
  GradientPiece first_piece;
  const GradientPiece* pieces;  // Null if there is only one.
  int32_t num_pieces;
  SplitRowWorkspace split_rows;
  FaultSink faults;
  Pooling pooling;
  float max_gradient;
  RowShares row_shares{};

  // Returns visit(the piece of the id at `position`).
  template <class Visitor>
  [[nodiscard]] ROWPOOL_DEVICE auto with_piece(uint32_t position, const Visitor& visit) const {
    if (pieces == nullptr) return visit(first_piece);
    return visit(pieces[last_where(
        0, num_pieces - 1, [&](int piece) { return pieces[piece].first_position <= position; })]);
  }
};

// Where a run's sum goes.
struct RowShape {
  std::byte* data;
  int32_t dim;
  FloatType type;
  bool is_partial;  // The row has more terms elsewhere, and `data` is in the workspace.

  ROWPOOL_DEVICE static RowShape of(const Table& table, std::byte* data) {
    return {data, table.dim, table.type, false};
  }

  // Blocks that changed since the plan may lead to another table, and then nothing is stored.
  ROWPOOL_DEVICE static RowShape none() { return {nullptr, 0, FloatType::kFloat32, false}; }
};

}  // namespace rowpool::gpu

#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arena.h"
#include "gpu/kernels/plan.h"
#include "gpu/primitives/formats.h"
#include "gpu/tuning/tables.h"

// The update cuts the sorted entries into equal tiles, whatever their rows, so that it is balanced
// for any ids. update_tiles updates the rows that lie within a tile and leaves partial sums of the
// rest, which update_split_rows adds in the tiles' order.
namespace rowpool::gpu {

// A run that ends fewer than this many entries into the next tile is finished by its own tile, so
// that only hot rows are split.
constexpr int kOverhang = 16;
constexpr int kTileEntries = kBlockThreads - kOverhang;

// Where a lane is along a row: a quad of columns, in one of the table's layers.
struct Spot {
  uint32_t layer;
  int32_t column;
};

struct SplitRowWorkspace {
  int32_t num_tiles;
  int32_t layer_bytes;  // Padded to whole quads, so that partial sums always load wide.
  int64_t partial_bytes;
  int64_t* step;  // As it was before this update.
  // For each tile: the table of the split row that starts there, or -1.
  int32_t* starting_tables;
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
  GradientPiece only_piece;
  const GradientPiece* pieces;  // Null if there is only one.
  int32_t num_pieces;
  int32_t num_ids;
  uint32_t total_rows;
  SplitRowWorkspace split_rows;
  FaultSink faults;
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
};

// What a lane group must know about any row that it updates.
struct RowShape {
  std::byte* data;
  int32_t dim;
  FloatType type;
  uint8_t lanes_log2;

  ROWPOOL_DEVICE static RowShape of(const Table& table, std::byte* data) {
    const int lanes_log2 = quad_lanes_log2(table.dim, warp_size());
    return {data, table.dim, table.type, static_cast<uint8_t>(lanes_log2)};
  }
};

}  // namespace rowpool::gpu

#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/update_args.h"
#include "gpu/primitives/lane_group.h"

namespace rowpool::gpu {

struct GradientArgs : UpdateArgs {
  GradientOutput output;
  uint32_t layers;
  int64_t gradient_layer_bytes;
  Sections sections;
  Zeroing zeroing;
};

// A dense gradient's rows are each written once: a block past the last tile zeroes those of a range
// that no id names. The rows are aligned to 16 bytes.
ROWPOOL_DEVICE void zero_untouched_rows(const GradientArgs& args, uint32_t range) {
  ROWPOOL_SHARED bool touched[kBlockThreads];
  const Table& table = args.layout.only_table;
  const uint32_t first = range * args.zeroing.rows_each;
  const auto count = static_cast<int>(smaller(table.rows - first, args.zeroing.rows_each));
  const int last_entry = args.num_ids - 1;
  const int near = last_where_in_block<kBlockThreads>(
      0, last_entry, [&](int entry) { return args.key_at(entry) <= first; });
  if (thread_index() < count) {
    const uint32_t row = first + thread_index();
    const int entry =
        last_where_near(near, last_entry, [&](int at) { return args.key_at(at) <= row; });
    touched[thread_index()] = args.key_at(entry) == row && args.grouping.is_usable();
  }
  sync_block();

  const int32_t row_bytes = table.dim * element_bytes(table.type);
  const LaneGroup group(lanes_log2_for(ceil_div(row_bytes, kPieceBytes), warp_size()));
  for (int row = group.index(); row < count; row += group.count_in(kBlockThreads)) {
    if (touched[row]) continue;
    std::byte* data = args.storage + table.row_offset(first + row);
    for (int byte = group.lane() * kPieceBytes; byte < row_bytes;
         byte += group.size() * kPieceBytes) {
      WriteOnce::store(data + byte, Word128{0, 0, 0, 0});
    }
  }
}

// The updater that stores a single table's gradient. Its columns and layers are independent, so
// they are cut into sections, and each section has its own blocks. See RowUpdater for the calls.
template <class SumScalar>
class GradientWriter {
 public:
  using Args = GradientArgs;
  using Scalar = SumScalar;
  static constexpr bool kWritesGradient = true;

  struct Row {
    RowShape shape;
    int32_t divisor;
  };

  ROWPOOL_DEVICE GradientWriter(const Args& args, bool /*after_tiles*/)
      : args_(args), section_(block_index() % args.sections.count) {}

  [[nodiscard]] ROWPOOL_DEVICE int block() const { return block_index() / args_.sections.count; }
  [[nodiscard]] ROWPOOL_DEVICE int blocks() const { return block_count() / args_.sections.count; }
  [[nodiscard]] ROWPOOL_DEVICE bool is_first_section() const { return section_ == 0; }

  ROWPOOL_DEVICE void begin() const {}
  ROWPOOL_DEVICE void finish() const {}
  ROWPOOL_DEVICE void prefetch_row(const Row& /*row*/, LaneGroup /*group*/) const {}

  [[nodiscard]] ROWPOOL_DEVICE Row target(int32_t /*table*/, uint32_t key, int32_t entry) const {
    const GradientOutput& output = args_.output;
    const bool sparse = output.sparse_rows != nullptr;
    const auto equal_keys = [&](int direction) {
      const int most = direction < 0 ? entry : args_.num_ids - 1 - entry;
      return last_where_near(0, most,
                             [&](int n) { return args_.key_at(entry + (direction * n)) == key; });
    };
    const int before = sparse || output.by_frequency ? equal_keys(-1) : 0;
    const Table& table = args_.layout.only_table;
    return {RowShape::of(table, args_.storage + table.row_offset(sparse ? entry - before : key)),
            output.by_frequency ? before + 1 + equal_keys(1) : 1};
  }

  template <class Visitor>
  ROWPOOL_DEVICE void for_each_spot(LaneGroup group, int sweeps, const Visitor& visit) const {
    const uint32_t first = section_ * args_.sections.sweeps_each;
    uint32_t layer = first / sweeps;
    auto sweep = static_cast<int>(first % sweeps);
    ROWPOOL_NO_UNROLL
    for (uint32_t done = 0; done < args_.sections.sweeps_each && layer < args_.layers; ++done) {
      visit(Spot{layer, ((sweep * group.size()) + known_late(group.lane())) * kQuad});
      if (++sweep < sweeps) continue;
      sweep = 0;
      ++layer;
    }
  }

  template <class GradientAt>
  ROWPOOL_DEVICE void update(const Row& row, int32_t dim, LaneGroup group, int sweeps,
                             const GradientAt& gradient_at) const {
    const Table& table = args_.layout.only_table;
    for_each_spot(group, sweeps, [&](Spot spot) {
      Quad<Scalar> gradient = gradient_at(spot);
      gradient.scale(static_cast<Scalar>(args_.output.scale) / static_cast<Scalar>(row.divisor));
      const int64_t offset = (spot.layer * table.row_offset(table.rows)) +
                             (int64_t{spot.column} * element_bytes(table.type));
      store_as<WriteOnce>(table.type, row.shape.data + offset, dim - spot.column, gradient);
    });
  }

 private:
  const Args& args_;
  uint32_t section_;
};

// Names the row of each entry of a sparse gradient.
template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void list_sparse_rows(const GradientArgs args) {
  const int32_t entry = (block_index() * kThreads) + thread_index();
  if (entry >= args.num_ids) return;
  uint32_t key = args.key_at(entry);
  if (key == args.total_rows) key = args.key_at(0);
  const bool names_a_row = key != args.total_rows && args.grouping.is_usable();
  args.output.sparse_rows[entry] = names_a_row ? key : args.only_piece.batch.rule.idle_row();
}

}  // namespace rowpool::gpu

#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/update_args.h"
#include "gpu/primitives/settings.h"

namespace rowpool::gpu {

struct GradientArgs : UpdateArgs {
  GradientOutput output;
  uint32_t layers;
  int64_t gradient_layer_bytes;
  int64_t storage_layer_bytes;
  Sections sections;
  Zeroing zeroing;
};

// A dense gradient's rows are each written once: a block past the last tile zeroes those of a range
// that no id names. The rows are aligned to 16 bytes.
ROWPOOL_DEVICE void zero_untouched_rows(const GradientArgs& args, uint32_t range) {
  ROWPOOL_SHARED(bool touched[kMostUpdateThreads]);
  const Table& table = args.layout.only_table;
  const uint32_t first = range * args.zeroing.rows_each;
  const auto count = static_cast<int>(smaller(table.rows - first, args.zeroing.rows_each));
  const int last_entry = args.grouping.num_ids - 1;
  const int near = last_where_in_block(kUpdateThreads, 0, last_entry, [&](int entry) {
    return args.grouping.key_at(entry) <= first;
  });
  if (thread_index() < count) {
    const uint32_t row = first + thread_index();
    const int entry =
        last_where_near(near, last_entry, [&](int at) { return args.grouping.key_at(at) <= row; });
    touched[thread_index()] = args.grouping.key_at(entry) == row && args.grouping.is_usable();
  }
  sync_block();

  const int32_t row_bytes = table.row_bytes();
  const LaneGroup group(lanes_log2_for(ceil_div(row_bytes, kPieceBytes), warp_size()));
  for (int row = group.index(); row < count; row += group.count_in(kUpdateThreads)) {
    if (touched[row]) continue;
    std::byte* data = args.storage + table.row_offset(first + row);
    for (int byte = group.lane() * kPieceBytes; byte < row_bytes;
         byte += group.size() * kPieceBytes) {
      WriteOnce::store(data + byte, Word128{0, 0, 0, 0});
    }
  }
}

// The updater that stores the tables' gradient. Its columns and layers are independent, so
// they are cut into sections, and each section has its own blocks. See RowUpdater for the calls.
template <class SumScalar, bool kPlain = false>
class GradientWriter {
 public:
  using Args = GradientArgs;
  using Scalar = SumScalar;
  static constexpr bool kWritesGradient = true;
  static constexpr int kQuads = sizeof(Scalar) == sizeof(float) ? 2 : 1;
  static constexpr bool kIsPlain = kPlain;
  static constexpr int kResidentBlocks = kPlain ? 6 : 5;

  struct Row {
    RowShape shape;
    int32_t divisor;
  };

  ROWPOOL_DEVICE GradientWriter(const Args& args, int section, bool /*after_tiles*/)
      : args_(args), section_(section) {}

  [[nodiscard]] ROWPOOL_DEVICE Scalar prepare() const {
    return read_setting<Scalar>(args_.output.scale);
  }
  [[nodiscard]] ROWPOOL_HOST_DEVICE static int sections(const Args& args) {
    return args.sections.count;
  }

  ROWPOOL_DEVICE void begin() const {}
  ROWPOOL_DEVICE void finish() const {}

  [[nodiscard]] ROWPOOL_DEVICE Row target(int32_t table_index, uint32_t key, int32_t entry) const {
    const GradientOutput& output = args_.output;
    const bool sparse = output.sparse_rows != nullptr;
    const auto equal_keys = [&](int direction) {
      const int most = direction < 0 ? entry : args_.grouping.num_ids - 1 - entry;
      return last_where_near(
          0, most, [&](int n) { return args_.grouping.key_at(entry + (direction * n)) == key; });
    };
    const int before = sparse || output.by_frequency ? equal_keys(-1) : 0;
    const Table table = args_.layout.table(table_index);
    const uint32_t row = key - table.first_key;
    if (row >= table.rows) return {RowShape::none(), 1};
    const int64_t offset =
        sparse ? int64_t{entry - before} * table.row_bytes() : table.row_offset(row);
    return {RowShape::of(table, args_.storage + offset),
            output.by_frequency ? before + 1 + equal_keys(1) : 1};
  }

  template <int kUsedQuads, class GradientAt>
  ROWPOOL_DEVICE void update(Scalar scale, const Row& row, int32_t dim, LaneGroup group, int sweeps,
                             const GradientAt& gradient_at) const {
    using Share = Stripes<Scalar, kUsedQuads, kPlain>;
    const uint32_t first = section_ * args_.sections.sweeps_each;
    uint32_t layer = first / larger(sweeps, 1);
    auto sweep = static_cast<int>(first - (layer * sweeps));
    ROWPOOL_NO_UNROLL
    for (uint32_t done = 0; done < args_.sections.sweeps_each && layer < args_.layers; ++done) {
      const int32_t column = Share::column_of(group, sweep);
      auto gradient = gradient_at(Spot{layer, column});
      if (!row.shape.is_partial && column < dim) {
        gradient.scale(scale / static_cast<Scalar>(row.divisor));
        const int64_t offset =
            (layer * args_.storage_layer_bytes) + (int64_t{column} * element_bytes(row.shape.type));
        Share::template store<WriteOnce>(row.shape.type, row.shape.data + offset, dim - column,
                                         gradient);
      }
      if (++sweep < sweeps) continue;
      sweep = 0;
      ++layer;
    }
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
  if (entry >= args.grouping.num_ids) return;
  uint32_t key = args.grouping.key_at(entry);
  if (key == kNoKey) key = args.grouping.header->key_end - 1;
  const bool names_a_row = key != kNoKey && args.grouping.is_usable();
  args.output.sparse_rows[entry] = names_a_row ? key : args.first_piece.batch.rule.idle_row();
}

}  // namespace rowpool::gpu

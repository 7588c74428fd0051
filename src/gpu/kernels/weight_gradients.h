#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/batch_checks.h"
#include "gpu/primitives/formats.h"
#include "gpu/primitives/lane_group.h"
#include "gpu/tuning/tables.h"

namespace rowpool::gpu {

struct WeightGradientArgs {
  WeightGradientProblem problem;
  Table table;
  int32_t lanes_log2;
  int32_t ids_per_block;  // A multiple of the block's groups, and at most its threads.
};

// A lane group multiplies an id's row with its bag's gradient.
template <class Scalar>
ROWPOOL_KERNEL(kBlockThreads, 4)
void dot_rows_with_gradients(const WeightGradientArgs args) {
  ROWPOOL_SHARED uint32_t rows[kBlockThreads];
  ROWPOOL_SHARED int32_t bags[kBlockThreads];
  const auto& [batch, storage, gradient, output] = args.problem;
  const Table& table = args.table;
  const int32_t first = block_index() * args.ids_per_block;
  const BagFinder<kBlockThreads> finder(batch, first, args.ids_per_block);
  const int32_t own = first + thread_index();
  const bool live = finder.is_live(own);
  rows[thread_index()] = live ? batch.rule.row_of(load_index(batch.ids, own), table.rows) : kNoRow;
  bags[thread_index()] = live ? finder.bag_of(own) : 0;
  sync_block();

  const LaneGroup group(args.lanes_log2);
  for (int i = group.index(); i < args.ids_per_block; i += group.count_in(kBlockThreads)) {
    const int32_t dim = is_row(rows[i]) ? table.dim : 0;
    Scalar dot = 0;
    for (int column = group.lane() * kQuad; column < dim; column += group.size() * kQuad) {
      const int column_bytes = column * element_bytes(table.type);
      const std::byte* row = storage + table.row_offset(rows[i]) + column_bytes;
      const auto stored = AnyQuad<Scalar>::template load<ReadOnly>(table.type, row, dim - column);
      const auto given = AnyQuad<Scalar>::template load<ReadOnly>(
          gradient.type, gradient.at(bags[i], column), dim - column);
      const Quad<Scalar> a = stored.decode(table.type);
      const Quad<Scalar> b = given.decode(gradient.type);
      ROWPOOL_UNROLL
      for (int k = 0; k < kQuad; ++k) dot = multiply_add(a.at[k], b.at[k], dot);
    }
    dot = group.sum(dot);
    if (group.lane() == 0 && first + i < batch.num_ids) {
      static_cast<Scalar*>(output)[first + i] = dot;
    }
  }
}

}  // namespace rowpool::gpu

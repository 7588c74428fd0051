#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/batch_checks.h"
#include "gpu/primitives/formats.h"
#include "gpu/primitives/lane_group.h"
#include "gpu/primitives/search.h"
#include "gpu/tuning/tables.h"

namespace rowpool::gpu {

struct CopyRowsArgs {
  BatchChecker checker;
  const std::byte* storage;
  Matrix<std::byte> output;
  int32_t dim;
  int32_t lanes_log2;
  int32_t ids_per_block;
  // There is a launch for each format. The first also checks the offsets and zeroes unused rows.
  bool first_launch;
};

// In place of a row's offset in the storage.
constexpr int64_t kZeroRow = -1;
constexpr int64_t kOtherLaunch = -2;

ROWPOOL_DEVICE int64_t find_row(const CopyRowsArgs& args, FloatType type, int32_t position) {
  const BatchChecker& checker = args.checker;
  const Batch& batch = checker.batch;
  if (position >= batch.num_ids) return kOtherLaunch;
  if (position >= live_ids(batch)) return args.first_launch ? kZeroRow : kOtherLaunch;
  const int32_t table_index =
      checker.table_of(last_where(0, checker.layout.num_features - 1, [&](int feature) {
        return load_offset(batch, feature * batch.batch_size) <= position;
      }));
  const Table table = checker.layout.table(table_index);
  if (table.type != type) return kOtherLaunch;
  const uint32_t row = checker.row_at(position, table_index);
  return is_row(row) ? table.row_offset(row) : kZeroRow;
}

// Forward without pooling. Work follows the ids, so the bags' lengths do not matter.
template <class Format>
ROWPOOL_KERNEL(kBlockThreads, 3)
void copy_rows(const CopyRowsArgs args) {
  constexpr int kElements = kPieceElements<Format>;
  using RowPiece = Piece<Format, kElements>;
  ROWPOOL_SHARED int64_t sources[kMostIdsPerCopyBlock];

  if (args.first_launch) (void)args.checker.check_offsets<kBlockThreads>();
  const int64_t first = int64_t{block_index()} * args.ids_per_block;
  if (first >= args.checker.batch.num_ids) return;
  for (int i = thread_index(); i < args.ids_per_block; i += kBlockThreads) {
    sources[i] = find_row(args, Format::kType, static_cast<int32_t>(first + i));
  }
  sync_block();

  const LaneGroup group(args.lanes_log2);
  const int groups = group.count_in(kBlockThreads);
  for (int next = group.index(); next < args.ids_per_block; next += groups * kRowsInFlight) {
    for (int column = group.lane() * kElements; column < args.dim;
         column += group.size() * kElements) {
      const int column_bytes = column * RowPiece::kElementBytes;
      RowPiece pieces[kRowsInFlight] = {};
      ROWPOOL_UNROLL
      for (int i = 0; i < kRowsInFlight; ++i) {
        const int64_t source = sources[next + (i * groups)];
        if (source < 0) continue;
        pieces[i] = RowPiece::template load<ReadOnly>(args.storage + source + column_bytes,
                                                      args.dim - column);
      }
      ROWPOOL_UNROLL
      for (int i = 0; i < kRowsInFlight; ++i) {
        const int index = next + (i * groups);
        if (sources[index] == kOtherLaunch) continue;
        store_as<WriteOnce>(args.output.type, args.output.at(first + index, column),
                            args.dim - column, pieces[i].decode());
      }
    }
  }
}

}  // namespace rowpool::gpu

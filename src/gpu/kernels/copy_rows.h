#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/batch_checks.h"
#include "gpu/kernels/output_rows.h"
#include "gpu/kernels/slice.h"
#include "gpu/primitives/code_writer.h"
#include "gpu/primitives/search.h"
#include "gpu/tuning/tables.h"

namespace rowpool::gpu {

struct CopyRowsArgs {
  BatchChecker checker;  // Null ids name every row in turn.
  const std::byte* storage;
  OutputRows output;  // int8 only if a lane group covers a row.
  int32_t dim;
  int32_t lanes_log2;
  int32_t ids_per_block;
  float scale;
  // Each range of ids has a block for each type of row. The first also zeroes the unused rows.
  const RowType* types;  // Null for one table with one feature.
  uint32_t num_types;
};

// In place of a row's offset in the storage.
constexpr int64_t kZeroRow = -1;
constexpr int64_t kOtherBlock = -2;

ROWPOOL_DEVICE int64_t find_row(const CopyRowsArgs& args, RowType type, bool is_first_type,
                                int32_t position) {
  const BatchChecker& checker = args.checker;
  const Batch& batch = checker.batch;
  if (position >= batch.num_ids) return kOtherBlock;
  if (batch.ids.data == nullptr) return checker.layout.only_table.row_offset(position);
  const bool is_live = batch.repairs ? batch.num_bags > 0 && position >= load_offset(batch, 0)
                                     : position < live_ids(batch);
  if (!is_live) return is_first_type ? kZeroRow : kOtherBlock;
  const int32_t table_index =
      checker.table_of(last_where(0, checker.layout.num_features - 1, [&](int feature) {
        return load_offset(batch, feature * batch.batch_size) <= position;
      }));
  const Table table = checker.layout.table(table_index);
  if (args.num_types > 1 && !type.has_format_of(table)) return kOtherBlock;
  const uint32_t row = checker.row_at(position, table_index);
  return is_row(row) ? table.row_offset(row) : kZeroRow;
}

// A block's ids.
struct FoundRows {
  int64_t sources[kMostIdsPerCopyBlock];  // Where each row's elements are in the storage.
  RowType type;
  int32_t scales_offset;  // From a row's elements.
  uint32_t first_position;
};

// One lane's columns of the rows that a block has found.
template <class Family>
class ColumnCopier {
 public:
  // Decoded rows take many registers, and more warps hide the waits better than more rows do.
  static constexpr int kRows = Family::kColumns == 8 ? 2 : 4;

  ROWPOOL_DEVICE ColumnCopier(const CopyRowsArgs& args, const FoundRows& found, int32_t column)
      : args_(args), found_(found), column_(column) {}

  // The whole warp calls it, for kRows rows that lie `spacing` apart.
  ROWPOOL_DEVICE void copy(int first, int spacing, bool is_wide) const {
    Decoded values[kRows];
    const auto read_as = [&](auto row) { read<decltype(row)>(first, spacing, values); };
    is_wide ? Family::template visit<true>(found_.type, read_as)
            : Family::template visit<false>(found_.type, read_as);
    read_memory_anew();
    ROWPOOL_UNROLL
    for (int i = 0; i < kRows; ++i) write(first + (i * spacing), values[i]);
  }

 private:
  using Decoded = Values<float, Family::kColumns>;

  template <class Row>
  ROWPOOL_DEVICE void read(int first, int spacing, Decoded (&values)[kRows]) const {
    constexpr int kInFlight = smaller(Row::kInFlight, kRows);
    const int32_t byte =
        known_late(column_ / Family::kColumns) * (Family::kColumns * Row::kBits / 8);
    const std::byte* in_row_0 = offset_by(args_.storage, byte);
    ROWPOOL_UNROLL
    for (int done = 0; done < kRows; done += kInFlight) {
      Row pieces[kInFlight];
      ROWPOOL_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int64_t source = found_.sources[first + ((done + i) * spacing)];
        pieces[i] = Row::load({offset_by(in_row_0, source), found_.scales_offset - byte,
                               args_.dim - column_, found_.type.coding,
                               source >= 0 && column_ < args_.dim});
      }
      ROWPOOL_UNROLL
      for (int i = 0; i < kInFlight; ++i) values[done + i] = pieces[i].decode();
    }
  }

  ROWPOOL_DEVICE void write(int index, Decoded values) const {
    const int64_t source = found_.sources[index];
    const bool writes = source != kOtherBlock;
    const uint32_t position = found_.first_position + index;
    if constexpr (Family::kServes) {
      if (args_.output.is_int8) {
        store_int8_output(LaneGroup(args_.lanes_log2),
                          args_.output.int8_result(writes ? position : 0, 0, 0),
                          writes ? args_.dim : 0, values);
        return;
      }
      if (args_.scale != 1 && source >= 0) values.scale(args_.scale);
    }
    if (writes) args_.output.store(position, column_, args_.dim - column_, values);
  }

  const CopyRowsArgs& args_;
  const FoundRows& found_;
  int32_t column_;
};

// Forward without pooling. Work follows the ids, so the bags' lengths do not matter.
template <class Family>
ROWPOOL_KERNEL(kBlockThreads, 5)
void copy_rows(const CopyRowsArgs args) {
  ROWPOOL_SHARED FoundRows found;
  (void)args.checker.check_offsets<kBlockThreads>();
  const uint32_t type_index = block_index() % args.num_types;
  const int64_t first = int64_t{block_index() / args.num_types} * args.ids_per_block;
  if (first >= args.checker.batch.num_ids) return;
  const RowType type =
      args.types == nullptr ? RowType::of(args.checker.layout.only_table) : args.types[type_index];
  const int codes_offset = type.coding.codes_offset();
  if (thread_index() == 0) {
    found.type = type;
    found.scales_offset = type.coding.scales_offset(args.dim) - codes_offset;
    found.first_position = static_cast<uint32_t>(first);
  }
  bool has_narrow = false;
  for (int i = thread_index(); i < args.ids_per_block; i += kBlockThreads) {
    const int64_t row = find_row(args, type, type_index == 0, static_cast<int32_t>(first + i));
    found.sources[i] = row < 0 ? row : row + codes_offset;
    has_narrow |= row >= 0 && !type.is_wide(args.storage + row);
  }
  const bool is_wide = count_in_block(has_narrow) == 0;

  const LaneGroup group(args.lanes_log2);
  const int groups = group.count_in(kBlockThreads);
  for (int next = group.index(); next < args.ids_per_block;
       next += groups * ColumnCopier<Family>::kRows) {
    for (int start = 0; start < args.dim; start += group.size() * Family::kColumns) {
      ColumnCopier<Family>(args, found, start + (group.lane() * Family::kColumns))
          .copy(next, groups, is_wide);
    }
  }
}

}  // namespace rowpool::gpu

#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gpu/kernels/batch_checks.h"
#include "gpu/kernels/output_rows.h"
#include "gpu/kernels/row_cache.h"
#include "gpu/kernels/slice.h"
#include "gpu/primitives/code_writer.h"
#include "gpu/primitives/divider.h"
#include "gpu/tuning/tables.h"

namespace rowpool::gpu {

struct CopyRowsArgs {
  BatchChecker checker;  // Null ids name every row in turn.
  const std::byte* storage;
  OutputRows output;  // int8 only if a lane group covers a row.
  int32_t dim;        // The widest.
  int32_t lanes_log2;
  int32_t ids_per_block;
  float scale;
  bool stores_wide;     // The output takes whole, aligned pieces of floats, with no scale.
  const Slice* slices;  // Each feature whole. Null for one table with one feature.
  // Each range of ids has a block for each type of row. The first also zeroes the unused rows.
  const RowType* types;  // Null for one table with one feature.
  Divider<uint32_t> num_types;
  RowCache cache;
};

// In place of a row's address.
constexpr int64_t kZeroRow = -1;
constexpr int64_t kOtherBlock = -2;

// Each load that depends on another waits behind the other blocks' rows, so most start at once.
template <class Family>
ROWPOOL_DEVICE int64_t find_row(const CopyRowsArgs& args, RowType type, bool is_first_type,
                                int32_t position, int32_t& dim) {
  const BatchChecker& checker = args.checker;
  const Batch& batch = checker.batch;
  const int64_t id = batch.ids.data == nullptr ? position : load_index(batch.ids, position);
  const int64_t bound = load_offset(batch, batch.repairs ? 0 : batch.num_bags);
  const int32_t feature =
      last_offset_by(batch, position, checker.layout.num_features - 1, batch.batch_size);
  const Slice slice = args.slices == nullptr ? Slice::of(checker.layout.only_table, {}, 0, 0)
                                             : args.slices[feature];
  dim = slice.columns_left;
  const bool is_live = batch.num_bags > 0 && (position < bound) != batch.repairs;
  if (!is_live) return is_first_type ? kZeroRow : kOtherBlock;
  if (!type.has_format_of(slice.row_type)) return kOtherBlock;
  const ResolvedId found = batch.resolve(id, slice.rows, slice.remapping);
  if (found.faults > 0) checker.report(found, checker.table_of(feature), position, id);
  if (!is_row(found.row)) return kZeroRow;
  if constexpr (Family::kHasHostTables) {
    const Table table = checker.layout.table(checker.table_of(feature));
    if (table.on_host) {
      return reinterpret_cast<intptr_t>(args.cache.locate<false>(table, found.row).rows) +
             (slice.storage_offset - table.storage_offset);
    }
  }
  return reinterpret_cast<intptr_t>(args.storage) + slice.storage_offset +
         (int64_t{found.row} * slice.stride);
}

// A block's ids. All of it is in shared memory, to leave the registers to the rows.
struct FoundRows {
  int64_t sources[kMostIdsPerCopyBlock];  // The address of each row's elements.
  RowType type;
  int32_t scales_offset;  // From a row's elements.
  uint32_t first_position;
};

struct FoundRowsWithDims : FoundRows {
  int32_t dims[kMostIdsPerCopyBlock];
};

template <class Family>
using FoundRowsOf = std::conditional_t<Family::kPadsRows, FoundRowsWithDims, FoundRows>;

ROWPOOL_DEVICE int32_t scales_from_elements(Coding coding, int32_t dim) {
  return coding.scales_offset(dim) - coding.codes_offset();
}

// Copies one lane's columns of kRows found rows, which lie `spacing` apart.
template <class Family>
class PieceCopier {
 public:
  // Decoded rows take many registers, and more warps hide the waits better than more rows do.
  static constexpr int kRows = Family::kColumns == 8 ? 2 : 4;

  ROWPOOL_DEVICE PieceCopier(const CopyRowsArgs& args, const FoundRowsOf<Family>& found, int first,
                             int spacing, int32_t column)
      : args_(args),
        type_(found.type),
        scales_offset_(found.scales_offset),
        position_(found.first_position + first),
        spacing_(spacing),
        column_(column) {
    ROWPOOL_UNROLL
    for (int i = 0; i < kRows; ++i) {
      sources_[i] = found.sources[first + (i * spacing)];
      if constexpr (Family::kPadsRows) dims_[i] = found.dims[first + (i * spacing)];
    }
  }

  // The whole warp calls it.
  ROWPOOL_DEVICE void copy(bool is_wide) const {
    Decoded values[kRows];
    const auto read_as = [&](auto row) { read<decltype(row)>(values); };
    is_wide ? Family::template visit<true>(type_, read_as)
            : Family::template visit<false>(type_, read_as);
    if constexpr (Family::kPadsRows) pad(values);
    if (args_.stores_wide) return write_wide(values);
    ROWPOOL_UNROLL
    for (int i = 0; i < kRows; ++i) write(sources_[i], position_ + (i * spacing_), values[i]);
  }

 private:
  using Decoded = Values<float, Family::kColumns>;

  [[nodiscard]] ROWPOOL_DEVICE int32_t dim_of(int i) const {
    return Family::kPadsRows ? dims_[i] : args_.dim;
  }

  [[nodiscard]] ROWPOOL_DEVICE int32_t scales_offset_of(int i) const {
    return Family::kPadsRows ? scales_from_elements(type_.coding, dims_[i]) : scales_offset_;
  }

  template <class Row>
  ROWPOOL_DEVICE void read(Decoded (&values)[kRows]) const {
    constexpr int kInFlight = smaller(Row::kInFlight, kRows);
    constexpr int kBytesPerLane = Family::kColumns * Row::kBits / 8;
    const int32_t byte = known_late(column_ / Family::kColumns) * kBytesPerLane;
    const std::byte* in_row = offset_by(nullptr, byte);
    ROWPOOL_UNROLL
    for (int done = 0; done < kRows; done += kInFlight) {
      Row pieces[kInFlight];
      ROWPOOL_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int64_t source = sources_[done + i];
        pieces[i] = Row::load({offset_by(in_row, source), scales_offset_of(done + i) - byte,
                               dim_of(done + i) - column_, type_.coding,
                               source >= 0 && column_ < dim_of(done + i)});
      }
      ROWPOOL_UNROLL
      for (int i = 0; i < kInFlight; ++i) values[done + i] = pieces[i].decode();
    }
  }

  // Past its row's end, a piece holds whatever lies in the gap, or the row's bias.
  ROWPOOL_DEVICE void pad(Decoded (&values)[kRows]) const {
    ROWPOOL_UNROLL
    for (int i = 0; i < kRows; ++i) {
      ROWPOOL_UNROLL
      for (int k = 0; k < Family::kColumns; ++k) {
        if (k >= dims_[i] - column_) values[i].at[k] = 0;
      }
    }
  }

  ROWPOOL_DEVICE void write_wide(const Decoded (&values)[kRows]) const {
    switch_format<float>(args_.output.type, [&](auto format) {
      ROWPOOL_UNROLL
      for (int i = 0; i < kRows; ++i) {
        if (sources_[i] == kOtherBlock || column_ >= args_.dim) continue;
        store_wide<WriteOnce>(args_.output.at(position_ + (i * spacing_), column_),
                              Piece<decltype(format), Family::kColumns>::encode(values[i]).words);
      }
    });
  }

  ROWPOOL_DEVICE void write(int64_t source, uint32_t position, Decoded values) const {
    const bool writes = source != kOtherBlock;
    if constexpr (Family::kServes && !Family::kPadsRows) {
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
  RowType type_;
  int32_t scales_offset_;
  uint32_t position_;
  int spacing_;
  int32_t column_;
  int64_t sources_[kRows];
  int32_t dims_[kRows];  // Only if the family pads rows.
};

// Shortens the first wait of the block a fixed distance after this one.
ROWPOOL_DEVICE void prefetch_later_ids(const Batch& batch, uint32_t first, int count) {
  constexpr uint32_t kAhead = 8192;
  constexpr uint32_t kPerLine = 16;
  if (batch.ids.data == nullptr) return;
  const auto end = smaller<uint32_t>(first + kAhead + count, batch.num_ids);
  ROWPOOL_NO_UNROLL
  for (uint32_t next = first + kAhead; next < end; next += kPerLine) {
    prefetch(address_of(batch.ids.data, next, batch.ids.bytes_each()));
  }
}

// Forward without pooling. Work follows the ids, so the bags' lengths do not matter.
template <class Family>
ROWPOOL_KERNEL(kCopyThreads, Family::kHasHostTables ? 7 : 10)
void copy_rows(const CopyRowsArgs argument) {
  const CopyRowsArgs& args = indexable(argument);
  ROWPOOL_SHARED(FoundRowsOf<Family> found);
  wait_for_previous_kernel();
  const Batch& batch = args.checker.batch;
  const uint32_t range = args.num_types.quotient(block_index());
  const uint32_t type_index = block_index() - (range * args.num_types.divisor);
  const uint32_t first = range * args.ids_per_block;
  const RowType type =
      args.types == nullptr ? RowType::of(args.checker.layout.only_table) : args.types[type_index];
  if (thread_index() == kCopyThreads - 1) {
    found.type = type;
    found.scales_offset = scales_from_elements(type.coding, args.dim);
    found.first_position = first;
    prefetch_later_ids(batch, first, args.ids_per_block);
  }
  bool has_narrow = false;
  for (int i = thread_index(); i < args.ids_per_block; i += kCopyThreads) {
    const bool exists = int64_t{range} * args.ids_per_block + i < batch.num_ids;
    int32_t dim = 0;
    const int64_t source =
        exists ? find_row<Family>(args, type, type_index == 0, static_cast<int32_t>(first + i), dim)
               : kOtherBlock;
    found.sources[i] = source;
    if constexpr (Family::kPadsRows) found.dims[i] = dim;
    has_narrow |= source >= 0 && !type.is_wide(offset_by(nullptr, source));
  }
  const bool is_wide = count_in_block(has_narrow) == 0;

  const LaneGroup group(args.lanes_log2);
  const int groups = group.count_in(kCopyThreads);
  for (int next = group.index(); next < args.ids_per_block;
       next += groups * PieceCopier<Family>::kRows) {
    for (int start = 0; start < args.dim; start += group.size() * Family::kColumns) {
      read_memory_anew();
      PieceCopier<Family>(args, found, next, groups, start + (group.lane() * Family::kColumns))
          .copy(is_wide);
    }
  }
  (void)args.checker.check_offsets<kCopyThreads>();
}

}  // namespace rowpool::gpu

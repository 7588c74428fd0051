#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/arithmetic.h"
#include "core/coding.h"
#include "core/fault.h"
#include "core/id_rule.h"
#include "core/norm.h"
#include "core/optimizers.h"
#include "core/types.h"
#include "rowpool/rowpool.h"

// The table-batched operators' problems, as plain structs that back ends can trust.
namespace rowpool {

class FaultRecord;

// A table's part of a call's remapping.
struct Remapping {
  int64_t offset;
  uint32_t size;  // 0 if the table has none.
};

// The slots among which a row may go.
constexpr uint32_t kCacheWays = 32;

// A table's part of the cache. Tables of one dim and stride share a pool of slots.
struct CachePart {
  uint32_t first_entry;  // In the directory, which has one for each row of a cached table.
  uint32_t slots;        // Of its pool. 0 if it is not cached.
  uint32_t first_slot;
  uint32_t first_set;     // Of row 0. The pool's rows take its sets in turn.
  int64_t rows_offset;    // Of its pool, in bytes.
  int64_t first_element;  // Of its pool's moments.
};

struct CacheSizes {
  uint32_t entries;
  uint32_t slots;
  int64_t row_bytes;
  int64_t elements;
  int32_t widest_dim;
  int32_t widest_row_bytes;
};

struct Table {
  int64_t storage_offset;  // In bytes, in the storage of its location.
  uint32_t rows;
  // The rows of all earlier tables. With a row's id it makes the row's key, which is unique over
  // all the tables and indexes the optimizer's state.
  uint32_t first_key;
  int32_t dim;
  uint32_t stride;  // Bytes from one row to the next.
  FloatType type;   // float32 for quantized rows, which decode to that.
  Coding coding{};
  bool has_last_gap = false;  // Whether the gap after the last row may be read too.
  bool frozen = false;
  Remapping remapping{};
  int64_t first_element = 0;  // In the moments: the elements of its location's earlier tables.
  bool on_host = false;
  CachePart cache{};

  [[nodiscard]] ROWPOOL_HOST_DEVICE int32_t row_bytes() const {
    return coding.is_set() ? coding.row_bytes(dim) : dim * element_bytes(type);
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE int alignment() const {
    return coding.is_set() ? 1 : element_bytes(type);
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE int64_t row_offset(uint32_t row) const {
    return storage_offset + (int64_t{row} * stride);
  }

  [[nodiscard]] const char* type_name() const {
    return coding.is_set() ? name_of(coding.codes) : name_of(type);
  }
};

// The rows of several tables or of one, and their first and second moments, which may be null.
struct RowStore {
  std::byte* rows;
  float* moments[2];

  // Further on by so many bytes of the rows, and so many elements of the moments.
  [[nodiscard]] ROWPOOL_HOST_DEVICE RowStore at(int64_t bytes, int64_t elements) const {
    const auto advanced = [&](float* all) { return all == nullptr ? nullptr : all + elements; };
    return {rows + bytes, {advanced(moments[0]), advanced(moments[1])}};
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE RowStore row_of(const Table& table, uint32_t row) const {
    return at(table.row_offset(row), table.first_element + (int64_t{row} * table.dim));
  }
};

// See rowpool_host_tables. All null if the layout has none.
struct HostTables {
  RowStore store;
  void* cache;
  bool caches_moments;

  // The storage that holds `table`, given that of the device.
  template <class Byte>
  [[nodiscard]] ROWPOOL_HOST_DEVICE Byte* storage_of(const Table& table, Byte* of_device) const {
    return table.on_host ? store.rows : of_device;
  }

  [[nodiscard]] int cached_moments() const {
    const auto count = [&](int index) { return store.moments[index] == nullptr ? 0 : 1; };
    return caches_moments ? count(0) + count(1) : 0;
  }
};

struct Feature {
  int32_t table;
  int32_t first_column;  // In the output and its gradient; 0 without pooling.
};

struct TableLayout {
  std::vector<Table> tables;
  std::vector<Feature> features;
  Pooling pooling;
  uint32_t total_rows;
  int32_t widest_dim;
  int32_t output_columns;
  int64_t storage_bytes;
  int32_t storage_alignment;  // The largest element's bytes.
  // Copies of the tables, one after another, that share the ids. Above 1 only when a single
  // unpooled table's gradient is written.
  int64_t layers = 1;
  int64_t remapping_size = 0;  // The entries that a call's remapping must have.
  bool is_quantized = false;   // Whether any table is.
  bool repairs = false;        // ROWPOOL_BOUNDS_REPAIR.
  bool has_mixed_dims = false;
  bool has_mixed_types = false;  // Of `type`, which is float32 for all quantized rows.
  bool has_host_tables = false;
  int64_t host_storage_bytes = 0;
  int64_t host_elements = 0;
  int64_t device_elements = 0;
  CacheSizes cache{};

  // One table with one feature.
  static TableLayout of(const Table& table, Pooling pooling);

  // Then its rows cannot be trained.
  [[nodiscard]] bool only_serves() const { return is_quantized || remapping_size > 0; }

  // An int8 output has a scale and a bias after each result.
  [[nodiscard]] int64_t int8_output_columns() const {
    const auto results = pooling == Pooling::kNone ? 1 : static_cast<int64_t>(features.size());
    return output_columns + (results * int8_output_coding().scales_bytes());
  }
};

// The row that an id names, by way of a remapping and repairs.
struct ResolvedId {
  uint32_t row;             // As IdRule gives it, unless it was repaired.
  uint32_t faults;          // Both the id and the entry that it was repaired to may be bad.
  rowpool_fault_kind kind;  // Of the first.

  [[nodiscard]] ROWPOOL_HOST_DEVICE Fault fault(rowpool_operator op, int32_t index,
                                                const Table& table, int64_t position,
                                                int64_t id) const {
    const bool of_remapped_id = kind == ROWPOOL_FAULT_ID && table.remapping.size != 0;
    return {op, kind, index, position, id, of_remapped_id ? table.remapping.size : table.rows};
  }
};

// A hash of all that gives a plan's keys and bags their meaning.
uint64_t fingerprint_of(const TableLayout& layout);

// See rowpool_blocks. Its arrays are unchecked, like the offsets.
struct Blocks {
  const int64_t* first_bags;
  const int64_t* output_offsets;
  int64_t output_size;
  int32_t parts;  // 0 if all features have one batch size.
  int32_t count;
};

struct BagPlace {
  int32_t feature;
  int32_t block;   // Without blocks, the feature.
  int32_t sample;  // Within the block.
};

// In place of a result's offset in the output.
constexpr int64_t kInBadBlock = -1;

struct Batch {
  IndexArray ids;
  IndexArray offsets;   // Read them through offset().
  const void* weights;  // Or null. double for a float64 table, and otherwise float.
  int32_t num_ids;      // The buffer's length. The last offset says how many are in use.
  int32_t batch_size;   // 0 with blocks.
  int32_t num_bags;     // Of all the features.
  int32_t num_offsets;  // Those that are stored. The rest follow from bag_length.
  int32_t bag_length;
  IdRule rule;
  const uint32_t* padding_counts;  // Or null. For each bag, the ids that its mean leaves out.
  int32_t* winners;                // Or null. For max pooling: see rowpool_bags.
  const int32_t* remapping;
  bool repairs;
  Blocks blocks;

  // Ids without bags are one bag that is not pooled.
  static Batch of_one_bag(IndexArray ids, int32_t num_ids) {
    Batch batch{};
    batch.ids = ids;
    batch.num_ids = batch.bag_length = num_ids;
    batch.batch_size = batch.num_bags = 1;
    return batch;
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE bool has_blocks() const { return blocks.parts != 0; }

  // From 0 to num_bags, even if the blocks are bad. `feature` may be one past the last.
  [[nodiscard]] ROWPOOL_HOST_DEVICE int32_t first_bag_of(int32_t feature) const {
    if (!has_blocks()) return feature * batch_size;
    const int64_t first = blocks.first_bags[int64_t{feature} * blocks.parts];
    return static_cast<int32_t>(clamp<int64_t>(first, 0, num_bags));
  }

  // Some feature and block, even if the blocks are bad.
  [[nodiscard]] ROWPOOL_HOST_DEVICE BagPlace place_of(int32_t bag) const {
    if (!has_blocks()) return {bag / batch_size, bag / batch_size, bag % batch_size};
    const int32_t block =
        last_where(0, blocks.count - 1, [&](int at) { return blocks.first_bags[at] <= bag; });
    const auto sample =
        static_cast<uint32_t>(bag) - static_cast<uint32_t>(blocks.first_bags[block]);
    return {block / blocks.parts, block, static_cast<int32_t>(sample)};
  }

  // Whether its bags exist and its results, of `dim` elements each, lie within the output.
  [[nodiscard]] ROWPOOL_HOST_DEVICE bool is_sound_block(int32_t block, int32_t dim) const {
    const int64_t first = blocks.first_bags[block];
    const int64_t end = blocks.first_bags[block + 1];
    const int64_t offset = blocks.output_offsets[block];
    return first >= 0 && first <= end && end <= num_bags && (block != 0 || first == 0) &&
           (block + 1 != blocks.count || end == num_bags) && offset >= 0 &&
           offset <= blocks.output_size - ((end - first) * dim);
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE Fault block_fault(rowpool_operator op, int32_t table,
                                                      int32_t block) const {
    return {op,    ROWPOOL_FAULT_BLOCK,          table,
            block, blocks.output_offsets[block], blocks.output_size};
  }

  // The elements before a bag's result in a pooled output, or in its gradient. Or kInBadBlock.
  [[nodiscard]] ROWPOOL_HOST_DEVICE int64_t result_offset(const BagPlace& place, Feature feature,
                                                          int32_t dim, int64_t stride) const {
    if (!has_blocks()) return (place.sample * stride) + feature.first_column;
    const int64_t* first = blocks.first_bags + place.block;
    if (!is_sound_block(place.block, dim) || place.sample < 0 ||
        place.sample >= first[1] - first[0]) {
      return kInBadBlock;
    }
    return blocks.output_offsets[place.block] + (int64_t{place.sample} * dim);
  }

  // `row` is one of `rows`, or stands in for one.
  [[nodiscard]] ROWPOOL_HOST_DEVICE uint32_t repaired(uint32_t row, uint32_t rows) const {
    return row == kBadRow && repairs && rows != 0 ? 0 : row;
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE ResolvedId resolve(int64_t id, uint32_t rows,
                                                       const Remapping& part) const {
    const uint32_t limit = part.size == 0 ? rows : part.size;
    const uint32_t named = rule.row_of(id, limit);
    const ResolvedId found{repaired(named, limit), named == kBadRow ? 1U : 0U, ROWPOOL_FAULT_ID};
    if (part.size == 0 || !is_row(found.row)) return found;
    const uint32_t row = row_of_entry(remapping[part.offset + found.row], rows);
    return {repaired(row, rows), found.faults + (row == kBadRow ? 1 : 0),
            found.faults == 0 ? ROWPOOL_FAULT_REMAPPING : ROWPOOL_FAULT_ID};
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE int64_t implied_offset(int32_t bag) const {
    return smaller<int64_t>(int64_t{bag} * bag_length, num_ids);
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE int64_t offset(int32_t bag) const {
    return bag < num_offsets ? offsets[bag] : implied_offset(bag);
  }

  // What the mean of a bag of `length` ids divides by.
  [[nodiscard]] ROWPOOL_HOST_DEVICE uint32_t divisor(int32_t bag, uint32_t length) const {
    return larger(length - (padding_counts == nullptr ? 0 : padding_counts[bag]), 1U);
  }

  // Whether the bag from `begin` to `end` may be read. The ids' values are a separate matter.
  [[nodiscard]] ROWPOOL_HOST_DEVICE bool is_sound(int32_t bag, int64_t begin, int64_t end) const {
    // Unsigned, so that a negative offset is too large.
    return static_cast<uint64_t>(begin) <= static_cast<uint64_t>(end) &&
           static_cast<uint64_t>(end) <= static_cast<uint32_t>(num_ids) && (bag != 0 || begin == 0);
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE Fault fault_of_offset(rowpool_operator op, int32_t table,
                                                          int32_t position) const {
    return {op,      ROWPOOL_FAULT_OFFSET,           table, position, offset(position),
            num_ids, repairs && position == num_bags};
  }

  // Which of a faulty bag's two offsets to blame.
  [[nodiscard]] ROWPOOL_HOST_DEVICE Fault offset_fault(rowpool_operator op, int32_t table,
                                                       int32_t bag) const {
    const int64_t begin = offset(bag);
    const bool begins_well = repairs ? begin >= 0 && begin <= num_ids : is_sound(bag, begin, begin);
    return fault_of_offset(op, table, begins_well ? bag + 1 : bag);
  }
};

// An output, or its gradient.
template <class Byte>
struct Matrix {
  Byte* data;
  int64_t stride;  // In elements.
  FloatType type;

  [[nodiscard]] ROWPOOL_HOST_DEVICE Byte* at(int64_t row, int32_t column) const {
    return data + (((row * stride) + column) * element_bytes(type));
  }
};

struct PlanBytes {
  size_t plan;
  size_t workspace;
};

struct PlanProblem {
  Batch batch;
  void* plan;
  void* workspace;
  FaultRecord* faults;  // Of the same device, or null.
  rowpool_operator op;
};

struct ForwardProblem {
  Batch batch;
  const std::byte* storage;
  Matrix<std::byte> output;
  void* workspace;
  FaultRecord* faults;  // Of the same device, or null.
  rowpool_operator op;
  // The output holds int8 rows. Its stride then counts bytes, and its type is float32.
  bool int8_output = false;
  float scale = 1;  // Multiplies the rows of a single quantized table without bags.
  std::optional<PlanProblem> plan{};  // Of the same batch, with a workspace of its own.
  HostTables host{};
};

struct UpdatePiece {
  Batch batch;
  const void* plan;
  Matrix<const std::byte> gradient;
};

// In place of an optimizer: the storage becomes the gradient, with zeros wherever there is none.
// Only this takes float64, max pooling and layers, and only for a single table and piece.
struct GradientOutput {
  double scale;
  bool by_frequency;  // Divides a row's sum by its number of ids.
  // Null for a dense gradient. Else the storage has a row for each id, without gaps and in the
  // order of the grouped ids, and a row's sum goes where its first id is. These are their keys.
  int64_t* sparse_rows;
};

struct UpdateProblem {
  std::vector<UpdatePiece> pieces;  // At least one.
  int32_t num_ids;                  // Over all the pieces.
  OptimizerOptions optimizer;
  std::byte* storage;
  void* workspace;
  std::optional<GradientOutput> gradient_output;
  FaultRecord* faults;     // Of the same device, or null.
  float max_gradient = 0;  // See rowpool_update_args.
  HostTables host{};
};

// See rowpool_tables_prefetch.
struct PrefetchProblem {
  Batch batch;
  HostTables host;
  void* workspace;
  uint32_t locked_batches;
};

// See rowpool_tables_weights_gradient.
struct WeightGradientProblem {
  Batch batch;
  const std::byte* storage;
  Matrix<const std::byte> gradient;
  void* output;  // Of the weights' type.
  float max_gradient = 0;
  HostTables host{};
};

// For a single table.
struct RenormProblem {
  Batch batch;
  const void* plan;
  std::byte* storage;
  NormLimit limit;
};

// For a single table without pooling.
struct QuantizeProblem {
  const std::byte* values;
  FloatType type;
  int64_t row_stride;  // Both in elements.
  int64_t column_stride;
  rowpool_recipe recipe;
  std::byte* storage;
  // Without a plan, row i of the values is row i of the table. With one, it is the row that id i of
  // the batch names, unless a later id names that too.
  Batch batch;
  const void* plan;
  FaultRecord* faults;  // Of the same device, or null.
};

}  // namespace rowpool

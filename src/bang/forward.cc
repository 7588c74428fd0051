#include <cmath>

#include "bang/chunks.h"
#include "bang/row_encoder.h"
#include "bang/tables.h"

namespace rowpool::bang {
namespace {

struct ForwardArgs {
  CardLayout layout;
  Batch batch;
  const std::byte* storage;
  Matrix<std::byte> output;
  ChunkSums chunks;
  FaultLog* faults;
  rowpool_operator op;
  float scale;
  int tile_elements;
};

ROWPOOL_CORE inline RowShape shape_of(const Table& table, int width, FloatType result_type) {
  return {width, table.type, result_type, table.coding};
}

// Gives a summer the rows that some ids of one bag name.
template <class Job>
struct BagRows {
  const ForwardArgs& args;
  BatchReader& reader;
  RowSummer<Job>& summer;

  ROWPOOL_CORE void operator()(Range positions, const Slice& slice) const {
    for (int64_t position = positions.begin; position < positions.end; ++position) {
      const uint32_t row = reader.row_at(position);
      if (!is_row(row)) continue;
      summer.add(args.storage + reader.table().row_offset(row), slice,
                 {reader.weight_at(position) * args.scale});
    }
  }
};

// The two kinds of output. An offset counts elements, which for int8 rows are bytes.

struct FloatOutput : SumWriter {
  static constexpr int kPasses = 1;
  static constexpr int kExtraColumns = 0;

  ROWPOOL_CORE static int bytes_each(FloatType type) { return element_bytes(type); }
  ROWPOOL_CORE static Target target(std::byte* result, const Slice& slice, FloatType type) {
    return result + slice.bytes_before(type);
  }
};

struct Int8Output : RowEncoder {
  static constexpr int kExtraColumns = int8_output_coding().scales_bytes();

  ROWPOOL_CORE Int8Output()
      : RowEncoder(
            {int8_output_coding(), ROWPOOL_RECIPE_DEFAULT, Misfit::kNotANumber, nullptr, 0}) {}

  ROWPOOL_CORE static int bytes_each(FloatType /*type*/) { return 1; }
  ROWPOOL_CORE static Target target(std::byte* result, const Slice& slice, FloatType /*type*/) {
    return {result, slice, 0};
  }
};

template <class Job>
class ForwardKernel {
 public:
  ROWPOOL_CORE explicit ForwardKernel(const ForwardArgs& args)
      : faults(args.faults), reader(args.layout, args.batch), args(args) {
    summer.limit_tiles(args.tile_elements);
  }

  // Calls visit(positions) on each of this core's bags.
  template <class Visitor>
  ROWPOOL_CORE void for_each_bag(const Visitor& visit) {
    const Range bags = reader.my_bags();
    for (auto bag = static_cast<int32_t>(bags.begin); bag < bags.end; ++bag) {
      visit(reader.take_bag(bag));
    }
  }

  ROWPOOL_CORE void check() {
    if (faults.is_heard()) reader.check(args.op, faults);
  }

  ROWPOOL_CORE BagRows<Job> rows() { return {args, reader, summer}; }

  RowSummer<Job> summer;
  FaultReporter faults;
  BatchReader reader;
  const ForwardArgs& args;
};

struct SumBagChunks : ForwardKernel<SumWriter> {
  using ForwardKernel::ForwardKernel;

  ROWPOOL_CORE void run() {
    const Range mine = my_share(reader.live().end / ChunkSums::kTerms);
    for (int64_t chunk = mine.begin; chunk < mine.end; ++chunk) {
      const Range terms = ChunkSums::terms_of(chunk);
      reader.find_bag(terms.begin);
      if (reader.positions().begin > terms.begin || reader.positions().end < terms.end) continue;
      const Table& table = reader.table();
      args.chunks.write(summer, chunk, table.dim, shape_of(table, 0, args.output.type), rows());
    }
    summer.finish();
  }
};

template <class Output>
struct LookUpRows : ForwardKernel<Output> {
  using ForwardKernel<Output>::ForwardKernel;

  ROWPOOL_CORE void run() {
    this->check();
    this->args.layout.pooling == Pooling::kNone ? copy_rows() : pool_bags();
    this->summer.finish();
  }

 private:
  ROWPOOL_CORE void pool_bags() {
    this->for_each_bag([&](Range positions) {
      const BatchReader& bag = this->reader;
      const int64_t offset = bag.result_offset(this->args.output.stride);
      if (offset == kInBadBlock) return;
      sum(positions, offset + (int64_t{bag.place().feature} * Output::kExtraColumns),
          bag.divisor());
    });
  }

  ROWPOOL_CORE void copy_rows() {
    const int64_t stride = this->args.output.stride;
    const int32_t dim = this->args.layout.widest_dim;
    const Range mine = my_share(this->args.batch.num_ids);
    for (int64_t position = mine.begin; position < mine.end; ++position) {
      if (!this->reader.is_live(position)) clear(position * stride, dim + Output::kExtraColumns);
    }
    this->reader.for_each_live(mine, [&](int64_t position) {
      const int32_t own = this->reader.table().dim;
      sum({position, position + 1}, position * stride, 1);
      if (own < dim) clear((position * stride) + own, dim - own);
    });
  }

  ROWPOOL_CORE void sum(Range positions, int64_t offset, uint32_t divisor) {
    const Table& table = this->reader.table();
    const FloatType type = this->args.output.type;
    for_each_slice(table.dim, Output::kPasses, [&](const Slice& slice) {
      this->args.chunks.add(this->summer, positions, slice, shape_of(table, 0, type), this->rows());
      this->summer.end_sum(Output::target(output_at(offset), slice, type), divisor);
    });
  }

  ROWPOOL_CORE void clear(int64_t offset, int64_t columns) const {
    zeros_.start_storing(output_at(offset), columns * Output::bytes_each(this->args.output.type));
  }

  [[nodiscard]] ROWPOOL_CORE std::byte* output_at(int64_t offset) const {
    return this->args.output.data + (offset * Output::bytes_each(this->args.output.type));
  }

  Zeros zeros_;
};

// The job of max pooling. Each row is a sum of its own, and one more sum, with a result, ends the
// bag.
class MaximumFinder {
 public:
  struct Target {
    int32_t position;
    std::byte* result;  // Null until the bag ends.
    int32_t* winners;
  };

  struct Buffers {
    TileRows results;
    TileRows winners;
  };

  template <class Tile>
  ROWPOOL_CORE static void load(Tile& /*tile*/) {}

  template <class Tile>
  ROWPOOL_CORE void compute(Tile& tile, float* rows) {
    const int width = tile.shape.width;
    for (int index = 0; index < tile.num_sums; ++index) {
      const Target& target = tile.targets[index];
      tile.buffers.results.place(index, target.result);
      tile.buffers.winners.place(index, target.winners);
      if (target.result == nullptr) {
        compare(tile.row(rows, index), width, target.position);
        continue;
      }
      if (is_empty_) compare(tile.row(rows, index), width, -1);
      is_empty_ = true;
      narrow(tile.buffers.results.at(index, tile.result_pitch()), tile.shape.result_type, greatest_,
             width);
      move(tile.buffers.winners.at(index, width * kWinnerBytes), winners_,
           {int64_t{width} * kWinnerBytes});
    }
  }

  template <class Tile>
  ROWPOOL_CORE static void store(Tile& tile) {
    const int bytes = tile.shape.width * kWinnerBytes;
    tile.buffers.results.start_storing(tile.num_sums, tile.result_bytes(), tile.result_pitch());
    tile.buffers.winners.start_storing(tile.num_sums, bytes, bytes);
  }

 private:
  static constexpr int kWinnerBytes = sizeof(int32_t);

  ROWPOOL_CORE void compare(const float* row, int width, int32_t position) {
    for (int at = 0; at < width; ++at) {
      if (!is_empty_ && (row[at] <= greatest_[at] || std::isnan(greatest_[at]))) continue;
      greatest_[at] = row[at];
      winners_[at] = position;
    }
    is_empty_ = false;
  }

  alignas(kVectorAlignment) float greatest_[kTileElements];
  int32_t winners_[kTileElements];
  bool is_empty_ = true;
};

struct FindMaxima : ForwardKernel<MaximumFinder> {
  using ForwardKernel::ForwardKernel;

  ROWPOOL_CORE void run() {
    check();
    const Table& table = args.layout.only_table;
    for_each_bag([&](Range positions) {
      for_each_slice(table.dim, 1, [&](const Slice& slice) {
        summer.set_shape(shape_of(table, slice.width(), args.output.type));
        for (int64_t position = positions.begin; position < positions.end; ++position) {
          if (reader.row_at(position) == kNoRow) continue;  // A bad id competes, as zeros.
          rows()({position, position + 1}, slice);
          summer.end_sum({static_cast<int32_t>(position), nullptr, nullptr});
        }
        int32_t* winners = args.batch.winners;
        if (winners != nullptr) winners += (int64_t{reader.bag()} * table.dim) + slice.first;
        summer.end_sum({-1, args.output.at(reader.bag(), slice.first), winners});
      });
    });
    summer.finish();
  }
};

struct PaddingArgs {
  CardLayout layout;
  Batch batch;
  uint32_t* counts;
};

class CountPadding {
 public:
  ROWPOOL_CORE explicit CountPadding(const PaddingArgs& args)
      : reader_(args.layout, args.batch), args_(args) {}

  ROWPOOL_CORE void run() {
    const int64_t padding_id = args_.batch.rule.first_id + args_.batch.rule.padding_row;
    const Range bags = reader_.my_bags();
    counts_.write(args_.counts, bags.begin, bags.end, [&](int64_t bag) {
      const Range positions = reader_.take_bag(static_cast<int32_t>(bag));
      uint32_t count = 0;
      for (int64_t position = positions.begin; position < positions.end; ++position) {
        count += reader_.id_at(position) == padding_id ? 1 : 0;
      }
      return count;
    });
  }

 private:
  BatchReader reader_;
  ListWriter<uint32_t> counts_;
  const PaddingArgs& args_;
};

ChunkSums chunks_in(Arena& arena, const TableLayout& layout, const Batch& batch) {
  if (layout.pooling == Pooling::kNone || layout.pooling == Pooling::kMax) return {};
  return {arena, batch.num_ids, layout.widest_dim};
}

}  // namespace

size_t CardTables::forward_workspace_bytes(const Batch& batch, bool /*int8_output*/) const {
  Arena arena;
  chunks_in(arena, layout_, batch);
  return arena.used();
}

void CardTables::forward(const ForwardProblem& problem, void* stream) const {
  const Queue queue(card_, stream);
  Arena arena(problem.workspace);
  const ForwardArgs args{on_card_,
                         problem.batch,
                         problem.storage,
                         problem.output,
                         chunks_in(arena, layout_, problem.batch),
                         CardFaultRecord::log_of(problem.faults),
                         problem.op,
                         problem.scale,
                         queue.tile_size(Knob::kPoolTile, layout_.widest_dim, kTileElements)};
  if (args.chunks.sums != nullptr) queue.launch<SumBagChunks>("sum_bag_chunks", args);
  if (layout_.pooling == Pooling::kMax) {
    queue.launch<FindMaxima>("find_maxima", args);
  } else if (problem.int8_output) {
    queue.launch<LookUpRows<Int8Output>>("look_up_int8_rows", args);
  } else {
    queue.launch<LookUpRows<FloatOutput>>("look_up_rows", args);
  }
  if (problem.plan) plan(*problem.plan, stream);
}

void CardTables::dequantize(const std::byte* storage, const Matrix<std::byte>& output,
                            void* stream) const {
  const Batch every_row = Batch::of_one_bag({}, static_cast<int32_t>(layout_.total_rows));
  forward({every_row, storage, output, nullptr, nullptr, ROWPOOL_OPERATOR_QUANTIZE}, stream);
}

void CardTables::count_padding(const Batch& batch, uint32_t* counts, void* stream) const {
  Queue(card_, stream).launch<CountPadding>("count_padding", PaddingArgs{on_card_, batch, counts});
}

}  // namespace rowpool::bang

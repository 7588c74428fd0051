#include "bang/row_summer.h"
#include "bang/tables.h"

namespace rowpool::bang {
namespace {

// The job that multiplies each row by its bag's gradient, whose type is the tile's result type.
class RowMultiplier {
 public:
  struct Target {
    const std::byte* gradient;
    float* product;
    Slice slice;
    uint32_t divisor;
  };

  struct Buffers {
    TileRows gradients;
    TileTags products;
  };

  ROWPOOL_CORE explicit RowMultiplier(float max_gradient) : max_gradient_(max_gradient) {}

  template <class Tile>
  ROWPOOL_CORE static void load(Tile& tile) {
    TileRows& gradients = tile.buffers.gradients;
    for (int row = 0; row < tile.num_sums; ++row) gradients.place(row, tile.targets[row].gradient);
    gradients.start_loading(tile.num_sums, tile.result_bytes(), tile.result_pitch());
  }

  template <class Tile>
  ROWPOOL_CORE void compute(Tile& tile, float* rows) {
    float* gradients =
        widen(tile.buffers.gradients.data, tile.shape.result_type, tile.elements(), floats_);
    clamp_magnitudes(gradients, tile.elements(), max_gradient_);
    multiply(rows, rows, gradients, tile.elements());
    auto* products = reinterpret_cast<float*>(tile.buffers.products.data);
    for (int index = 0; index < tile.num_sums; ++index) {
      const Target& target = tile.targets[index];
      if (target.slice.begins_row()) product_ = 0;
      product_ += sum_of(tile.row(rows, index), tile.shape.width);
      products[index] = product_ / static_cast<float>(target.divisor);
      tile.buffers.products.place(index, target.slice.ends_row() ? target.product : nullptr);
    }
  }

  template <class Tile>
  ROWPOOL_CORE static void store(Tile& tile) {
    tile.buffers.products.start_storing(tile.num_sums, sizeof(float), sizeof(float));
  }

 private:
  alignas(kVectorAlignment) float floats_[kTileElements];
  float max_gradient_;
  float product_ = 0;  // Of the slices so far.
};

struct WeightGradientArgs {
  CardLayout layout;
  WeightGradientProblem problem;
};

// The output holds zeros already.
class MultiplyRows {
 public:
  ROWPOOL_CORE explicit MultiplyRows(const WeightGradientArgs& args)
      : summer_(args.problem.max_gradient),
        reader_(args.layout, args.problem.batch),
        problem_(args.problem) {}

  ROWPOOL_CORE void run() {
    const Matrix<const std::byte>& gradient = problem_.gradient;
    reader_.for_each_live(my_share(reader_.live().end), [&](int64_t position) {
      const uint32_t row = reader_.row_at(position);
      const int64_t offset = reader_.result_offset(gradient.stride);
      if (!is_row(row) || offset == kInBadBlock) return;
      const Table& table = reader_.table();
      for_each_slice(table.dim, 1, [&](const Slice& slice) {
        summer_.set_shape({slice.width(), table.type, gradient.type, table.coding});
        summer_.add(problem_.storage + table.row_offset(row), slice);
        summer_.end_sum({gradient.data + ((offset + slice.first) * element_bytes(gradient.type)),
                         static_cast<float*>(problem_.output) + position, slice,
                         reader_.divisor()});
      });
    });
    summer_.finish();
  }

 private:
  RowSummer<RowMultiplier> summer_;
  BatchReader reader_;
  const WeightGradientProblem& problem_;
};

}  // namespace

void CardTables::weight_gradients(const WeightGradientProblem& problem, void* stream) const {
  const Queue queue(card_, stream);
  queue.fill_with_zeros(problem.output, problem.batch.num_ids * sizeof(float));
  queue.launch<MultiplyRows>("multiply_rows", WeightGradientArgs{on_card_, problem});
}

}  // namespace rowpool::bang

#include "bang/gradient_terms.h"
#include "core/optimizers.h"
#include "core/rounding.h"

namespace rowpool::bang {
namespace {

struct TrainingArgs {
  GradientSums sums;
  OptimizerOptions optimizer;
  std::byte* storage;
};

// The job that applies an optimizer. A row's weights and moments are loaded with its gradients.
template <class Optimizer>
class Trainer {
 public:
  struct Target {
    std::byte* weights;
    int64_t first_element;  // In the moments.
    Slice slice;
    uint32_t key;
    RoundingNoise noise;
  };

  struct Buffers {
    TileRows weights;
    TileRows moments[2];
  };

  ROWPOOL_CORE explicit Trainer(const OptimizerOptions& options)
      : options_(options), optimizer_(options, *options.step) {}

  [[nodiscard]] ROWPOOL_CORE int passes() const { return optimizer_.passes() + 1; }

  ROWPOOL_CORE void load(JobTile<Trainer>& tile) const {
    for (int index = 0; index < tile.num_sums; ++index) {
      const Target& target = tile.targets[index];
      tile.buffers.weights.place(index, target.weights);
      for_each_moment(
          tile, [&](TileRows& rows, float* all) { rows.place(index, all + target.first_element); });
    }
    tile.buffers.weights.start_loading(tile.num_sums, tile.result_bytes(), tile.result_pitch());
    for_each_moment(tile, [&](TileRows& rows, float* /*all*/) {
      rows.start_loading(tile.num_sums, tile.shape.width * kBytes, tile.shape.pitch() * kBytes);
    });
  }

  ROWPOOL_CORE void compute(JobTile<Trainer>& tile, float* sums) {
    const FloatType type = tile.shape.result_type;
    Buffers& buffers = tile.buffers;
    float* weights = widen(buffers.weights.data, type, tile.elements(), floats_);
    for (int index = 0; index < tile.num_sums; ++index) {
      const Target& target = tile.targets[index];
      const Row row{tile.row(weights, index), tile.row(sums, index),
                    tile.row(reinterpret_cast<float*>(buffers.moments[0].data), index),
                    tile.row(reinterpret_cast<float*>(buffers.moments[1].data), index)};
      measure(row, target);
      if (target.slice.end_pass == passes()) {
        apply(row, target, type);
        continue;
      }
      buffers.weights.place(index, nullptr);
      for_each_moment(tile, [&](TileRows& rows, float* /*all*/) { rows.place(index, nullptr); });
    }
    narrow(buffers.weights.data, type, weights, tile.elements());
  }

  ROWPOOL_CORE void store(JobTile<Trainer>& tile) const {
    tile.buffers.weights.start_storing(tile.num_sums, tile.result_bytes(), tile.result_pitch());
    for_each_moment(tile, [&](TileRows& rows, float* /*all*/) {
      rows.start_storing(tile.num_sums, tile.shape.width * kBytes, tile.shape.pitch() * kBytes);
    });
  }

 private:
  static constexpr int kBytes = sizeof(float);
  static constexpr bool kHasFirst = has<Optimizer>(kFirstMoment);
  static constexpr bool kHasSecond = has<Optimizer>(kSecondMoment);

  struct Row {
    float* weights;
    const float* gradient;
    float* first_moments;
    float* second_moments;

    [[nodiscard]] ROWPOOL_CORE Element at(int column) const {
      return {weights[column], gradient[column], kHasFirst ? first_moments[column] : 0,
              kHasSecond ? second_moments[column] : 0};
    }
  };

  template <class Visitor>
  ROWPOOL_CORE void for_each_moment(JobTile<Trainer>& tile, const Visitor& visit) const {
    if (kHasFirst) visit(tile.buffers.moments[0], options_.first_moment);
    if (kHasSecond) visit(tile.buffers.moments[1], options_.second_moment);
  }

  ROWPOOL_CORE void measure(const Row& row, const Target& target) {
    const Slice& slice = target.slice;
    if (slice.first_pass == 0 && slice.begins_row()) {
      factors_ = optimizer_.begin(has<Optimizer>(kRowState) ? options_.row_state[target.key] : 0);
    }
    const int width = slice.width();
    for (int pass = slice.first_pass; pass < smaller(slice.end_pass, passes() - 1); ++pass) {
      Measures squares{};
      for (int column = 0; column < width; ++column) {
        const Measures measures = optimizer_.measure(pass, row.at(column), factors_);
        squares.first += measures.first * measures.first;
        squares.second += measures.second * measures.second;
      }
      if (slice.begins_row()) squares_ = {};
      squares_ = {squares_.first + squares.first, squares_.second + squares.second};
      if (slice.ends_row()) {
        optimizer_.settle(pass, squares_, static_cast<float>(slice.dim), factors_);
      }
    }
  }

  ROWPOOL_CORE void apply(const Row& row, const Target& target, FloatType type) {
    const Slice& slice = target.slice;
    if (has<Optimizer>(kRowState) && slice.begins_row()) {
      options_.row_state[target.key] = factors_.state;
    }
    const int width = slice.width();
    for (int column = 0; column < width; ++column) {
      Element element = row.at(column);
      optimizer_.apply(element, factors_);
      row.weights[column] = element.weight;
      if (kHasFirst) row.first_moments[column] = element.first_moment;
      if (kHasSecond) row.second_moments[column] = element.second_moment;
    }
    if (!options_.rounds_stochastically || type == FloatType::kFloat32) return;
    uint64_t draw = 0;
    for (int column = 0; column < width; ++column, draw >>= 16) {
      if (column % RoundingNoise::kColumnsPerDraw == 0) {
        draw = target.noise.draw(slice.first + column);
      }
      row.weights[column] =
          round_stochastically(row.weights[column], type, static_cast<uint16_t>(draw));
    }
  }

  alignas(kVectorAlignment) float floats_[kTileElements];
  const OptimizerOptions& options_;
  Optimizer optimizer_;
  // These two are of the row that is being measured.
  RowFactors factors_{};
  Measures squares_{};
};

template <class Optimizer>
class TrainRows {
 public:
  ROWPOOL_CORE explicit TrainRows(const TrainingArgs& args)
      : rows_(args.sums, args.optimizer), args_(args) {}

  ROWPOOL_CORE void run() {
    const RoundingNoise of_step(*args_.optimizer.seed, *args_.optimizer.step);
    rows_.terms.for_each_run(my_share(rows_.terms.count()), [&](uint32_t key, Range run) {
      const KeyedRow& row = rows_.find_row(key);
      const Table& table = row.table;
      const RoundingNoise noise = of_step.of_row(row.table_index, row.row());
      for_each_slice(table.dim, rows_.summer.job().passes(), [&](const Slice& slice) {
        rows_.add_run(run, slice);
        rows_.summer.end_sum(
            {args_.storage + table.row_offset(row.row()) + slice.bytes_before(table.type),
             table.first_element + (int64_t{row.row()} * table.dim) + slice.first, slice, key,
             noise});
      });
    });
    rows_.summer.finish();
  }

 private:
  GradientSummer<Trainer<Optimizer>> rows_;
  const TrainingArgs& args_;
};

// A launch of its own, since every core of the last one reads the step.
class CountStep {
 public:
  ROWPOOL_CORE explicit CountStep(const TrainingArgs& args) : args_(args) {}

  ROWPOOL_CORE void run() const {
    if (core_index() != 0 || *args_.sums.is_stopped != 0) return;
    int64_t& step = *args_.optimizer.step;
    step = static_cast<int64_t>(static_cast<uint64_t>(step) + 1);
  }

 private:
  const TrainingArgs& args_;
};

}  // namespace

void launch_training(const GradientSums& sums, const UpdateProblem& problem, const Queue& queue) {
  const TrainingArgs args{sums, problem.optimizer, problem.storage};
  visit_optimizer(problem.optimizer.kind, [&](auto tag) {
    queue.launch<TrainRows<typename decltype(tag)::Type>>("train_rows", args);
  });
  queue.launch<CountStep>("count_step", args);
}

}  // namespace rowpool::bang

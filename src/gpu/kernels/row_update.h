#pragma once

#include <cstddef>
#include <cstdint>

#include "core/optimizers.h"
#include "core/rounding.h"
#include "gpu/kernels/update_args.h"
#include "gpu/primitives/lane_group.h"

namespace rowpool::gpu {

static_assert(kQuad == RoundingNoise::kColumnsPerDraw);

struct OptimizerArgs : UpdateArgs {
  rowpool_optimizer optimizer;
};

// An updater is what the update does with a row's summed gradient. This one applies an optimizer;
// GradientWriter is the other.
template <class Optimizer>
class RowUpdater {
 public:
  using Args = OptimizerArgs;
  using Scalar = float;
  static constexpr bool kWritesGradient = false;

  struct alignas(16) Row {
    RowShape shape;
    uint32_t key;
    float state;
    RoundingNoise noise;
  };

  ROWPOOL_DEVICE RowUpdater(const Args& args, bool after_tiles)
      : args_(args),
        rule_(args.optimizer),
        step_(after_tiles ? args.split_rows.step : args.optimizer.step) {}

  // This block's number among those of its section, and how many they are. Here it is one section.
  [[nodiscard]] ROWPOOL_DEVICE int block() const { return block_index(); }
  [[nodiscard]] ROWPOOL_DEVICE int blocks() const { return block_count(); }
  [[nodiscard]] ROWPOOL_DEVICE bool is_first_section() const { return true; }

  // One thread calls these: the first kernel keeps the step for the second, which advances it.
  ROWPOOL_DEVICE void begin() const { *args_.split_rows.step = *step_; }
  ROWPOOL_DEVICE void finish() const {
    *args_.optimizer.step = static_cast<int64_t>(*step_ + uint64_t{1});
  }

  // One thread calls it for a row, with any entry that has the row's key. The states of a whole
  // block's rows are then in flight together.
  [[nodiscard]] ROWPOOL_DEVICE Row target(int32_t table_index, uint32_t key,
                                          int32_t /*entry*/) const {
    const Table table = args_.layout.table(table_index);
    const uint32_t row = key - table.first_key;
    return {RowShape::of(table, args_.storage + table.row_offset(row)), key,
            Optimizer::kHasRowState ? args_.optimizer.row_state[key] : 0.0F,
            RoundingNoise(*args_.optimizer.seed, *step_).of_row(table_index, row)};
  }

  ROWPOOL_DEVICE void prefetch_row(const Row& row, LaneGroup group) const {
    constexpr int kSectorBytes = 32;
    const int byte = group.lane() * kSectorBytes;
    if (byte < row.shape.dim * element_bytes(row.shape.type)) prefetch(row.shape.data + byte);
  }

  // Calls visit(Spot) for this lane's spots of a row that the group covers in `sweeps` moves.
  template <class Visitor>
  ROWPOOL_DEVICE void for_each_spot(LaneGroup group, int sweeps, const Visitor& visit) const {
    for (int sweep = 0; sweep < sweeps; ++sweep) visit(spot_of(sweep, group));
  }

  // The whole warp calls it with one `sweeps`. `dim` is 0 for a group that only keeps the
  // collectives whole. gradient_at(Spot) sums the gradient there; it may be a collective.
  //
  // A rule with a row state needs the whole gradient before it changes anything. So a wide row is
  // swept backwards to measure it and forwards to apply it, and the turning point does both.
  template <class GradientAt>
  ROWPOOL_DEVICE void update(const Row& row, int32_t dim, LaneGroup group, int sweeps,
                             const GradientAt& gradient_at) const {
    float squares = 0;
    float factor = 0;
    ROWPOOL_NO_UNROLL
    for (int turn = Optimizer::kHasRowState ? 1 - sweeps : 0; turn < sweeps; ++turn) {
      const Spot spot = spot_of(turn < 0 ? -turn : turn, group);
      const int count = turn < 0 ? 0 : dim - spot.column;
      const FloatType type = row.shape.type;
      const int column_bytes = spot.column * element_bytes(type);
      const auto stored = AnyQuad<float>::load<Mutable>(type, row.shape.data + column_bytes, count);
      const Quad<float> gradient = gradient_at(spot);
      if (Optimizer::kHasRowState && turn <= 0) {
        ROWPOOL_UNROLL
        for (const float value : gradient.at) squares = multiply_add(value, value, squares);
      }
      if (turn == 0) factor = begin_row(row, dim, group, squares);
      if (count <= 0) continue;

      Quad<float> weights = stored.decode(type);
      ROWPOOL_UNROLL
      for (int i = 0; i < kQuad; ++i) {
        weights.at[i] = Optimizer::apply(weights.at[i], gradient.at[i], factor);
      }
      if (type != FloatType::kFloat32 && args_.optimizer.rounding == ROWPOOL_ROUNDING_STOCHASTIC) {
        const uint64_t noise = row.noise.draw(spot.column);
        ROWPOOL_UNROLL
        for (int i = 0; i < kQuad; ++i) {
          weights.at[i] =
              round_stochastically(weights.at[i], type, static_cast<uint16_t>(noise >> (16 * i)));
        }
      }
      store_as<Mutable>(type, row.shape.data + column_bytes, count, weights);
    }
  }

 private:
  ROWPOOL_DEVICE static Spot spot_of(int sweep, LaneGroup group) {
    return {0, ((sweep * group.size()) + group.lane()) * kQuad};
  }

  [[nodiscard]] ROWPOOL_DEVICE float begin_row(const Row& row, int32_t dim, LaneGroup group,
                                               float squares) const {
    float state = row.state;
    if constexpr (Optimizer::kHasRowState) {
      const float mean_square = group.sum(squares) / static_cast<float>(row.shape.dim);
      const float factor = rule_.begin_row(state, mean_square);
      if (dim > 0 && group.lane() == 0) args_.optimizer.row_state[row.key] = state;
      return factor;
    } else {
      return rule_.begin_row(state, 0);
    }
  }

  const Args& args_;
  Optimizer rule_;
  const int64_t* step_;
};

}  // namespace rowpool::gpu

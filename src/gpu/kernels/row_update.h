#pragma once

#include <cstddef>
#include <cstdint>

#include "core/optimizers.h"
#include "core/rounding.h"
#include "gpu/primitives/formats.h"
#include "gpu/tuning/tables.h"
#include "ops/tables.h"

namespace rowpool::gpu {

// In the update a lane holds four columns whatever their type: 16 bytes of an fp32 gradient.
constexpr int kQuad = 4;
static_assert(kQuad == RoundingNoise::kColumnsPerDraw);
using Quad = Floats<kQuad>;

// A row that is to be updated, with all that its lane group needs to know about it.
struct alignas(16) TargetRow {
  std::byte* data;
  int32_t dim;  // 0 in place of a row, for a group that only keeps the warp's collectives whole.
  FloatType type;
  uint8_t lanes_log2;
  uint32_t key;
  float state;
  RoundingNoise noise;

  ROWPOOL_DEVICE void prefetch_with(LaneGroup group) const {
    constexpr int kSectorBytes = 32;
    const int byte = group.lane() * kSectorBytes;
    if (byte < dim * element_bytes(type)) prefetch(data + byte);
  }
};

// Applies an optimizer to rows.
template <class Optimizer>
class RowUpdater {
 public:
  ROWPOOL_DEVICE explicit RowUpdater(const rowpool_optimizer& options)
      : options_(options), rule_(options) {}

  // One thread calls it for a row. The state's load is then in flight for a whole block's rows.
  [[nodiscard]] ROWPOOL_DEVICE TargetRow target(std::byte* storage, const Table* tables,
                                                int32_t table_index, uint32_t key,
                                                const RoundingNoise& noise) const {
    const Table& table = tables[table_index];
    const uint32_t row = key - table.first_key;
    return {storage + table.row_offset(row),
            table.dim,
            table.type,
            static_cast<uint8_t>(lanes_log2_for(ceil_div(table.dim, kQuad), warp_size())),
            key,
            Optimizer::kHasRowState ? options_.row_state[key] : 0.0F,
            noise.of_row(table_index, row)};
  }

  // The whole warp calls it with one `sweeps`, the times that a group must move along its row.
  // `gradient_at(column)` sums the gradient's four columns from there; it may be a collective.
  //
  // A rule with a row state needs the whole gradient before it changes anything. So a wide row is
  // swept backwards to measure it and forwards to apply it, and the turning point does both.
  template <class GradientAt>
  ROWPOOL_DEVICE void update(const TargetRow& row, int32_t dim, LaneGroup group, int sweeps,
                             const GradientAt& gradient_at) const {
    float squares = 0;
    float factor = 0;
    ROWPOOL_NO_UNROLL
    for (int turn = Optimizer::kHasRowState ? 1 - sweeps : 0; turn < sweeps; ++turn) {
      const int column = (((turn < 0 ? -turn : turn) * group.size()) + group.lane()) * kQuad;
      const int count = turn < 0 ? 0 : dim - column;
      const FloatType type = row.type;
      const int column_bytes = column * element_bytes(type);
      const AnyQuad stored = AnyQuad::load<Mutable>(type, row.data + column_bytes, count);
      const Quad gradient = gradient_at(column);
      if (Optimizer::kHasRowState && turn <= 0) {
        ROWPOOL_UNROLL
        for (const float value : gradient.at) squares = fmaf(value, value, squares);
      }
      if (turn == 0) factor = begin_row(row, dim, group, squares);
      if (count <= 0) continue;

      Quad weights = stored.decode(type);
      ROWPOOL_UNROLL
      for (int i = 0; i < kQuad; ++i) {
        weights.at[i] = Optimizer::apply(weights.at[i], gradient.at[i], factor);
      }
      if (type != FloatType::kFloat32 && options_.rounding == ROWPOOL_ROUNDING_STOCHASTIC) {
        const uint64_t noise = row.noise.draw(column);
        ROWPOOL_UNROLL
        for (int i = 0; i < kQuad; ++i) {
          weights.at[i] =
              round_stochastically(weights.at[i], type, static_cast<uint16_t>(noise >> (16 * i)));
        }
      }
      store_as<Mutable>(type, row.data + column_bytes, count, weights);
    }
  }

 private:
  [[nodiscard]] ROWPOOL_DEVICE float begin_row(const TargetRow& row, int32_t dim, LaneGroup group,
                                               float squares) const {
    float state = row.state;
    if constexpr (Optimizer::kHasRowState) {
      const float factor = rule_.begin_row(state, group.sum(squares) / static_cast<float>(row.dim));
      if (dim > 0 && group.lane() == 0) options_.row_state[row.key] = state;
      return factor;
    } else {
      return rule_.begin_row(state, 0);
    }
  }

  const rowpool_optimizer& options_;
  Optimizer rule_;
};

}  // namespace rowpool::gpu

#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/optimizers.h"
#include "core/rounding.h"
#include "gpu/kernels/row_cache.h"
#include "gpu/kernels/update_args.h"

namespace rowpool::gpu {

static_assert(kQuad == RoundingNoise::kColumnsPerDraw);

struct OptimizerArgs : UpdateArgs {
  OptimizerOptions optimizer;
  RowCache cache;
};

struct TargetRow {
  RowShape shape;
  RoundingNoise noise;
  uint32_t key;
};

struct TargetRowWithMoments : TargetRow {
  float* moments[2];
};

template <class Optimizer>
constexpr bool kHasMoments = has<Optimizer>(kFirstMoment) || has<Optimizer>(kSecondMoment);

// The quads that a lane holds. Moments take the registers of half of them.
template <class Optimizer>
constexpr int kMostQuads = kHasMoments<Optimizer> ? 2 : 4;

// An updater is what the update does with a row's summed gradient. This one applies an optimizer;
// GradientWriter is the other. With kPlain, one sweep must cover every row.
template <class Optimizer, bool kPlain = false, int kOwnQuads = kMostQuads<Optimizer>>
class RowUpdater {
 public:
  using Args = OptimizerArgs;
  using Scalar = float;
  static constexpr bool kWritesGradient = false;
  static constexpr bool kIsPlain = kPlain;
  static constexpr int kQuads = kOwnQuads;
  // As many as go unspilled.
  static constexpr int kResidentWideBlocks =
      has<Optimizer>(kFirstMoment) && has<Optimizer>(kSecondMoment) ? 5 : 6;
  static constexpr int kResidentPlainBlocks = kQuads == 1 ? 8 : kResidentWideBlocks;
  static constexpr int kResidentBlocks = kPlain ? kResidentPlainBlocks : 4;

  using Row = std::conditional_t<kHasMoments<Optimizer>, TargetRowWithMoments, TargetRow>;

  ROWPOOL_DEVICE RowUpdater(const Args& args, int /*section*/, bool after_tiles)
      : args_(args), step_(after_tiles ? args.split_rows.step : args.optimizer.step) {}

  // Before update(). It waits for memory, so it comes as late as it can.
  [[nodiscard]] ROWPOOL_DEVICE Optimizer prepare() const { return {args_.optimizer, *step_}; }

  // Of the blocks that serve one tile's columns. Here it is one.
  [[nodiscard]] ROWPOOL_HOST_DEVICE static int sections(const Args& /*args*/) { return 1; }

  // One thread calls these: the first kernel keeps the step for the second, which advances it.
  ROWPOOL_DEVICE void begin() const { *args_.split_rows.step = *step_; }
  ROWPOOL_DEVICE void finish() const {
    *args_.optimizer.step = static_cast<int64_t>(*step_ + uint64_t{1});
  }

  // One thread calls it for a row, with any entry that has the row's key.
  [[nodiscard]] ROWPOOL_DEVICE Row target(int32_t table_index, uint32_t key,
                                          int32_t /*entry*/) const {
    const Table table = args_.layout.table(table_index);
    const uint32_t row = key - table.first_key;
    Row found{};  // NOLINT(bugprone-invalid-enum-default-initialization): the shape is set next.
    found.shape = RowShape::none();
    found.key = key;
    if (!kPlain && row >= table.rows) return found;
    const OptimizerOptions& options = args_.optimizer;
    const RowStore device{args_.storage, {options.first_moment, options.second_moment}};
    const RowStore place =
        table.on_host ? args_.cache.template locate<true>(table, row) : device.row_of(table, row);
    found.shape = RowShape::of(table, place.rows);
    if constexpr (kHasMoments<Optimizer>) {
      found.moments[0] = place.moments[0];
      found.moments[1] = place.moments[1];
    }
    if (draws_noise(table.type)) {
      found.noise = RoundingNoise(*args_.optimizer.seed, *step_).of_row(table_index, row);
    }
    return found;
  }

  // The whole warp calls it with one `sweeps`. `dim` is 0 for a group that stores nothing.
  // gradient_at(Spot) sums the gradient there; it may be a collective. Of a partial row, it also
  // stores the sum.
  //
  // A row that takes several sweeps is read anew for each of the rule's passes. They run back and
  // forth, so that each turning point serves two.
  template <int kUsedQuads, class GradientAt>
  ROWPOOL_DEVICE void update(const Optimizer& rule, const Row& row, int32_t dim, LaneGroup group,
                             int sweeps, const GradientAt& gradient_at) const {
    if (row.shape.is_partial) dim = 0;
    const int passes = row.shape.is_partial ? 0 : rule.passes();
    const bool has_state = has<Optimizer>(kRowState) && dim > 0;
    RowFactors factors = rule.begin(0);
    Measures squares{};
    int pass = 0;
    int direction = 1;
    ROWPOOL_NO_UNROLL
    for (int sweep = 0, left = sweeps; left > 0; sweep += direction, --left) {
      const int32_t column = Stripes<float, kUsedQuads, kPlain>::column_of(group, sweep);
      Elements<kUsedQuads> elements(*this, row, column, dim - column);
      if (has_state && pass == 0) factors.state = args_.optimizer.row_state[row.key];
      elements.decode(gradient_at(Spot{0, column}));
      ROWPOOL_UNROLL
      for (int own = 0; own < Optimizer::kMostPasses; ++own) {
        if (own != pass || own == passes) continue;
        elements.measure(rule, own, factors, squares);
        if (!kPlain && left > 1) continue;
        rule.settle(own, sum_over(group, squares), static_cast<float>(row.shape.dim), factors);
        squares = {};
        ++pass;
        left = sweeps;
        direction = -direction;
      }
      if (pass == passes && column < dim) elements.apply(rule, factors);
      if (kPlain) break;
    }
    if (has_state && group.lane() == 0) args_.optimizer.row_state[row.key] = factors.state;
  }

 private:
  // A lane's elements of a row. Their loads are in flight while the gradient is summed.
  template <int kUsedQuads>
  class Elements {
    using Share = Stripes<float, kUsedQuads, kPlain>;
    using Decoded = typename Share::Decoded;

   public:
    ROWPOOL_DEVICE Elements(const RowUpdater& updater, const Row& row, int32_t column, int count)
        : updater_(updater), row_(row), column_(column), count_(count) {
      if (count <= 0) return;
      stored_.template load<Mutable>(row.shape.type, weights_address(), count);
      for_each_moment(row, [&](int index, const std::byte* at) {
        stored_moments_[index].template load<Mutable>(FloatType::kFloat32,
                                                      at + (column * sizeof(float)), count);
      });
    }

    ROWPOOL_DEVICE void decode(const Decoded& gradient) {
      gradient_ = gradient;
      weights_ = stored_.decode(row_.shape.type);
      moments_[0] = stored_moments_[0].decode(FloatType::kFloat32);
      moments_[1] = stored_moments_[1].decode(FloatType::kFloat32);
    }

    ROWPOOL_DEVICE void measure(const Optimizer& rule, int pass, const RowFactors& factors,
                                Measures& squares) const {
      ROWPOOL_UNROLL
      for (int i = 0; i < Share::kColumns; ++i) {
        const Measures found = rule.measure(pass, element(i), factors);
        squares.first = multiply_add(found.first, found.first, squares.first);
        squares.second = multiply_add(found.second, found.second, squares.second);
      }
    }

    ROWPOOL_DEVICE void apply(const Optimizer& rule, const RowFactors& factors) {
      ROWPOOL_UNROLL
      for (int i = 0; i < Share::kColumns; ++i) {
        Element next = element(i);
        rule.apply(next, factors);
        weights_.at[i] = next.weight;
        moments_[0].at[i] = next.first_moment;
        moments_[1].at[i] = next.second_moment;
      }
      for_each_moment(row_, [&](int index, std::byte* at) {
        Share::template store<Mutable>(FloatType::kFloat32, at + (column_ * sizeof(float)), count_,
                                       moments_[index]);
      });
      if (updater_.draws_noise(row_.shape.type)) round();
      Share::template store<Mutable>(row_.shape.type, weights_address(), count_, weights_);
    }

   private:
    [[nodiscard]] ROWPOOL_DEVICE Element element(int i) const {
      return {weights_.at[i], gradient_.at[i], moments_[0].at[i], moments_[1].at[i]};
    }

    [[nodiscard]] ROWPOOL_DEVICE std::byte* weights_address() const {
      return row_.shape.data + (column_ * element_bytes(row_.shape.type));
    }

    ROWPOOL_DEVICE void round() {
      ROWPOOL_UNROLL
      for (int quad = 0; quad < kUsedQuads; ++quad) {
        if (quad * kStripeColumns >= count_) break;
        const uint64_t noise = row_.noise.draw(column_ + (quad * kStripeColumns));
        ROWPOOL_UNROLL
        for (int i = 0; i < kQuad; ++i) {
          float& weight = weights_.at[(quad * kQuad) + i];
          weight = round_stochastically(weight, row_.shape.type,
                                        static_cast<uint16_t>(noise >> (16 * i)));
        }
      }
    }

    const RowUpdater& updater_;
    const Row& row_;
    int32_t column_;
    int count_;
    Share stored_;
    Share stored_moments_[2];
    Decoded weights_{};
    Decoded gradient_{};
    Decoded moments_[2] = {};
  };

  // Calls visit(index, address) for each of the row's moments.
  template <class Visitor>
  ROWPOOL_DEVICE static void for_each_moment([[maybe_unused]] const Row& row,
                                             [[maybe_unused]] const Visitor& visit) {
    if constexpr (has<Optimizer>(kFirstMoment)) {
      visit(0, reinterpret_cast<std::byte*>(row.moments[0]));
    }
    if constexpr (has<Optimizer>(kSecondMoment)) {
      visit(1, reinterpret_cast<std::byte*>(row.moments[1]));
    }
  }

  ROWPOOL_DEVICE static Measures sum_over(LaneGroup group, Measures squares) {
    const float first = group.sum(squares.first);
    return {first, has<Optimizer>(kTwoMeasures) ? group.sum(squares.second) : 0};
  }

  [[nodiscard]] ROWPOOL_DEVICE bool draws_noise(FloatType type) const {
    return type != FloatType::kFloat32 && args_.optimizer.rounds_stochastically;
  }

  const Args& args_;
  const int64_t* step_;
};

}  // namespace rowpool::gpu

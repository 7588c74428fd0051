#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/batch_checks.h"
#include "gpu/kernels/row_cache.h"
#include "gpu/primitives/formats.h"
#include "gpu/primitives/lane_group.h"
#include "gpu/tuning/tables.h"

namespace rowpool::gpu {

struct WeightGradientArgs {
  WeightGradientProblem problem;
  DeviceLayout layout;
  bool mean;
  // A block takes the narrowest lane group between these that suits all its rows.
  int32_t least_lanes_log2;
  int32_t most_lanes_log2;
  int32_t ids_per_block;  // At most its threads.
  RowCache cache;
};

// An id's row and its bag's gradient.
struct alignas(16) Factors {
  const std::byte* row;
  const std::byte* gradient;
  int32_t dim;  // 0 if the id added nothing.
  uint32_t divisor;
  FloatType row_type;

  ROWPOOL_DEVICE static Factors none() { return {nullptr, nullptr, 0, 1, FloatType::kFloat32}; }

  ROWPOOL_DEVICE static Factors of(const WeightGradientArgs& args, int32_t position, int32_t bag) {
    const Batch& batch = args.problem.batch;
    const Matrix<const std::byte>& gradient = args.problem.gradient;
    const BagPlace place = batch.place_of(bag);
    const Feature feature = args.layout.feature(place.feature);
    const Table table = args.layout.table(feature.table);
    const uint32_t row = batch.resolve(load_index(batch.ids, position), table.rows, {}).row;
    const int64_t result = batch.result_offset(place, feature, table.dim, gradient.stride);
    if (!is_row(row) || result == kInBadBlock) return none();
    return {table.on_host ? args.cache.locate<false>(table, row).rows
                          : args.problem.storage + table.row_offset(row),
            gradient.data + (result * element_bytes(gradient.type)), table.dim,
            args.mean ? batch.divisor(bag, check_bag<true>(batch, bag).ids.length()) : 1,
            table.type};
  }
};

// One lane's share of their product.
template <class Scalar>
ROWPOOL_DEVICE Scalar dot_in_lane(const WeightGradientProblem& problem, const Factors& factors,
                                  LaneGroup group) {
  const FloatType row_type = factors.row_type;
  const FloatType gradient_type = problem.gradient.type;
  const Scalar most = problem.max_gradient;
  Scalar dot = 0;
  for (int column = group.lane() * kQuad; column < factors.dim; column += group.size() * kQuad) {
    const auto load = [&](const std::byte* data, FloatType type) {
      const int column_bytes = column * element_bytes(type);
      return AnyQuad<Scalar>::template load<ReadOnly>(type, data + column_bytes,
                                                      factors.dim - column);
    };
    const auto stored = load(factors.row, row_type);
    const auto given = load(factors.gradient, gradient_type);
    const Quad<Scalar> a = stored.decode(row_type);
    Quad<Scalar> b = given.decode(gradient_type);
    if (most != 0) {
      ROWPOOL_UNROLL
      for (Scalar& value : b.at) value = clamp(value, -most, most);
    }
    ROWPOOL_UNROLL
    for (int k = 0; k < kQuad; ++k) dot = multiply_add(a.at[k], b.at[k], dot);
  }
  return dot;
}

// A lane group multiplies an id's row with its bag's gradient.
template <class Scalar>
ROWPOOL_KERNEL(kBlockThreads, 4)
void dot_rows_with_gradients(const WeightGradientArgs args) {
  ROWPOOL_SHARED(Factors factors[kBlockThreads]);
  ROWPOOL_SHARED(Scalar dots[kBlockThreads]);
  const Batch& batch = args.problem.batch;
  const int32_t first = block_index() * args.ids_per_block;
  const int32_t count = smaller(args.ids_per_block, batch.num_ids - first);
  const BagFinder<kBlockThreads> finder(batch, first, count);
  const int32_t position = first + smaller(thread_index(), count);
  Factors& own = factors[thread_index()];
  own = finder.is_live(position) ? Factors::of(args, position, finder.bag_of(position))
                                 : Factors::none();
  int lanes_log2 = args.least_lanes_log2;
  while (count_in_block(own.dim > kQuad << lanes_log2) != 0 && lanes_log2 < args.most_lanes_log2) {
    ++lanes_log2;
  }

  const LaneGroup group(lanes_log2);
  for (int done = 0; done < count; done += group.count_in(kBlockThreads)) {
    const int index = done + group.index();
    const Scalar dot = group.sum(dot_in_lane<Scalar>(args.problem, factors[index], group));
    if (group.lane() == 0) dots[index] = dot;
  }
  sync_block();
  if (thread_index() >= count) return;
  // A group wider than the row only adds +0, which changes no bit but the sign of -0. So does this.
  const Scalar dot = dots[thread_index()] + 0;
  static_cast<Scalar*>(args.problem.output)[position] = dot / static_cast<Scalar>(own.divisor);
}

}  // namespace rowpool::gpu

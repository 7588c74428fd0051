#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/update_args.h"
#include "gpu/primitives/lane_group.h"

namespace rowpool::gpu {

// The terms of one row that a block holds.
struct Run {
  Range terms;
  std::byte* partial;  // If the row has more terms elsewhere, where this run's sum goes. Else null.
};

// A block's runs, in shared memory. Each thread adds at most one; then the block works them off.
// A short run is summed by one lane group, and a long one by all, so that hot rows cost no more
// for each hit than cold ones.
template <class Updater>
class RunList {
 public:
  using Row = typename Updater::Row;
  using Scalar = typename Updater::Scalar;

  // By one thread, and a barrier before the first add().
  ROWPOOL_DEVICE void clear() {
    short_runs_ = 0;
    long_runs_ = 0;
    taken_ = 0;
    widest_dim_ = 0;
  }

  ROWPOOL_DEVICE void add(const Row& row, const Run& run) {
    const bool is_long = run.partial != nullptr || run.terms.length() > kLongestShortRun;
    const uint32_t index =
        is_long ? kBlockThreads - 1 - atomic_add(&long_runs_, 1) : atomic_add(&short_runs_, 1);
    rows_[index] = row;
    runs_[index] = run;
    if (!is_long) atomic_max(&widest_dim_, row.shape.dim);
  }

  // The whole block calls it, after a barrier. sum(run_terms, own_terms, spot, count) adds up part
  // of a run; `count` is as in Piece::load.
  template <class Sum>
  ROWPOOL_DEVICE void update_rows(const Updater& updater, const SplitRowWorkspace& split_rows,
                                  const Sum& sum) {
    for (uint32_t i = kBlockThreads - long_runs_; i < kBlockThreads; ++i) {
      update_long_run(rows_[i], runs_[i], updater, split_rows, sum);
    }
    if (short_runs_ > 0) update_short_runs(updater, sum);
  }

 private:
  static constexpr uint32_t kLongestShortRun = 32;

  ROWPOOL_DEVICE static int sweeps_for(int32_t dim, LaneGroup group) {
    return group.count_in(ceil_div(dim, kQuad) + group.size() - 1);
  }

  template <class Sum>
  ROWPOOL_DEVICE static void update_long_run(const Row& row, const Run& run, const Updater& updater,
                                             const SplitRowWorkspace& split_rows, const Sum& sum) {
    const int32_t dim = row.shape.dim;
    const LaneGroup group(row.shape.lanes_log2);
    const Range own_terms = run.terms.part(group.index(), group.count_in(kBlockThreads));
    const auto gradient_at = [&](Spot spot) {
      Quad<Scalar> total = sum(run.terms, own_terms, spot, dim - spot.column);
      group.merge_across_block<kBlockThreads>(total);
      return total;
    };
    const int32_t own_dim = group.index() == 0 ? dim : 0;
    if (run.partial == nullptr) {
      updater.update(row, own_dim, group, sweeps_for(dim, group), gradient_at);
      return;
    }
    updater.for_each_spot(group, sweeps_for(dim, group), [&](Spot spot) {
      const Quad<Scalar> total = gradient_at(spot);
      Piece<ExactFormat<Scalar>, kQuad>::template store<Mutable>(
          run.partial + split_rows.offset_of<Scalar>(spot), spot.column < own_dim ? kQuad : 0,
          total);
    });
  }

  // The runs nearly always belong to one table. If not, the spare lanes of a narrower row add
  // zeros, which changes no bit.
  template <class Sum>
  ROWPOOL_DEVICE void update_short_runs(const Updater& updater, const Sum& sum) {
    const auto widest_dim = static_cast<int32_t>(widest_dim_);
    const LaneGroup group(quad_lanes_log2(widest_dim, warp_size()));
    const int sweeps = sweeps_for(widest_dim, group);
    while (true) {
      // Runs differ in length, so a warp takes more whenever it is free.
      const uint32_t taken =
          lane_in_warp() == 0 ? atomic_add(&taken_, group.count_in(warp_size())) : 0;
      const uint32_t first = shuffle(taken, 0);
      if (first >= short_runs_) return;
      const uint32_t own = first + group.count_in(lane_in_warp());
      const bool has_run = own < short_runs_;
      const uint32_t index = has_run ? own : first;
      const int32_t dim = has_run ? rows_[index].shape.dim : 0;
      const uint32_t later = own + group.count_in(kBlockThreads);
      if (later < short_runs_) updater.prefetch_row(rows_[later], group);
      updater.update(rows_[index], dim, group, sweeps, [&](Spot spot) {
        return sum(runs_[index].terms, runs_[index].terms, spot, dim - spot.column);
      });
    }
  }

  // Short runs fill these from the front, and long ones from the back.
  Row rows_[kBlockThreads];
  Run runs_[kBlockThreads];
  uint32_t short_runs_;
  uint32_t long_runs_;
  uint32_t taken_;
  uint32_t widest_dim_;
};

}  // namespace rowpool::gpu

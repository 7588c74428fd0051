#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/row_update.h"

namespace rowpool::gpu {

// A term of a row's gradient: a row of numbers, times a scale.
struct alignas(16) Term {
  const std::byte* data;
  float scale;
};

// Adds the four columns from `column` of each term, in order. `count` is as in Piece::load.
template <class Format, class Memory, bool kWide, class TermAt>
ROWPOOL_DEVICE Quad sum_terms(Range terms, int column, int count, const TermAt& term_at) {
  using TermPiece = Piece<Format, kQuad>;
  constexpr int kInFlight = kWide ? kRowsInFlight : 1;
  const int column_bytes = column * TermPiece::kElementBytes;
  Quad sum{};
  if (count <= 0) return sum;
  ROWPOOL_NO_UNROLL
  for (uint32_t first = terms.begin; first < terms.end; first += kInFlight) {
    TermPiece pieces[kInFlight];
    ROWPOOL_UNROLL
    for (uint32_t i = 0; i < kInFlight; ++i) {
      if (i > 0 && first + i >= terms.end) break;
      pieces[i] =
          TermPiece::template load<Memory, kWide>(term_at(first + i).data + column_bytes, count);
    }
    ROWPOOL_UNROLL
    for (uint32_t i = 0; i < kInFlight; ++i) {
      if (i > 0 && first + i >= terms.end) break;
      pieces[i].add_to(sum, term_at(first + i).scale);
    }
  }
  return sum;
}

// The terms of one row that a block holds.
struct Run {
  Range terms;
  float* partial;  // If the row has more terms elsewhere, where this run's sum goes. Else null.
};

// A block's runs, in shared memory. Each thread adds at most one; then the block works them off.
// A short run is summed by one lane group, and a long one by all, so that hot rows cost no more
// for each hit than cold ones.
template <int kThreads>
class RunList {
 public:
  // By one thread, and a barrier before the first add().
  ROWPOOL_DEVICE void clear() {
    short_runs_ = 0;
    long_runs_ = 0;
    taken_ = 0;
    widest_dim_ = 0;
  }

  ROWPOOL_DEVICE void add(const TargetRow& row, const Run& run) {
    const bool is_long = run.partial != nullptr || run.terms.length() > kLongestShortRun;
    const uint32_t index =
        is_long ? kThreads - 1 - atomic_add(&long_runs_, 1) : atomic_add(&short_runs_, 1);
    rows_[index] = row;
    runs_[index] = run;
    if (!is_long) atomic_max(&widest_dim_, row.dim);
  }

  // The whole block calls it, after a barrier. sum(run_terms, own_terms, column, count) adds up
  // part of a run.
  template <class Updater, class Sum>
  ROWPOOL_DEVICE void update_rows(const Updater& updater, const Sum& sum) {
    for (uint32_t i = kThreads - long_runs_; i < kThreads; ++i) {
      update_long_run(rows_[i], runs_[i], updater, sum);
    }
    if (short_runs_ > 0) update_short_runs(updater, sum);
  }

 private:
  static constexpr uint32_t kLongestShortRun = 32;

  template <class Updater, class Sum>
  ROWPOOL_DEVICE static void update_long_run(const TargetRow& row, const Run& run,
                                             const Updater& updater, const Sum& sum) {
    const LaneGroup group(row.lanes_log2);
    const Range own_terms = run.terms.part(group.index(), group.count_in(kThreads));
    const int sweeps = group.count_in(ceil_div(row.dim, kQuad) + group.size() - 1);
    const auto gradient_at = [&](int column) {
      Quad total = sum(run.terms, own_terms, column, row.dim - column);
      group.add_across_block<kThreads>(total);
      return total;
    };
    const int32_t own_dim = group.index() == 0 ? row.dim : 0;
    if (run.partial == nullptr) {
      updater.update(row, own_dim, group, sweeps, gradient_at);
      return;
    }
    for (int sweep = 0; sweep < sweeps; ++sweep) {
      const int column = ((sweep * group.size()) + group.lane()) * kQuad;
      const Quad total = gradient_at(column);
      // Whole quads: partial sums are padded with zeros, so that they always load wide.
      Piece<Float32, kQuad>::store<Mutable>(reinterpret_cast<std::byte*>(run.partial + column),
                                            column < own_dim ? kQuad : 0, total);
    }
  }

  // The runs nearly always belong to one table. If not, the spare lanes of a narrower row add
  // zeros, which changes no bit.
  template <class Updater, class Sum>
  ROWPOOL_DEVICE void update_short_runs(const Updater& updater, const Sum& sum) {
    const int quads = ceil_div(static_cast<int>(widest_dim_), kQuad);
    const LaneGroup group(lanes_log2_for(quads, warp_size()));
    const int sweeps = group.count_in(quads + group.size() - 1);
    while (true) {
      // Runs differ in length, so a warp takes more whenever it is free.
      const uint32_t taken =
          lane_in_warp() == 0 ? atomic_add(&taken_, group.count_in(warp_size())) : 0;
      const uint32_t first = shuffle(taken, 0);
      if (first >= short_runs_) return;
      const uint32_t own = first + group.count_in(lane_in_warp());
      const bool has_run = own < short_runs_;
      const uint32_t index = has_run ? own : first;
      const int32_t dim = has_run ? rows_[index].dim : 0;
      if (const uint32_t later = own + group.count_in(kThreads); later < short_runs_) {
        rows_[later].prefetch_with(group);
      }
      updater.update(rows_[index], dim, group, sweeps, [&](int column) {
        return sum(runs_[index].terms, runs_[index].terms, column, dim - column);
      });
    }
  }

  // Short runs fill these from the front, and long ones from the back.
  TargetRow rows_[kThreads];
  Run runs_[kThreads];
  uint32_t short_runs_;
  uint32_t long_runs_;
  uint32_t taken_;
  uint32_t widest_dim_;
};

}  // namespace rowpool::gpu

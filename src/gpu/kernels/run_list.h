#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gpu/kernels/terms.h"

namespace rowpool::gpu {

// A block's runs, in shared memory: each is the terms of one row. A short run is summed by one lane
// group, a longer one by a warp and the longest by the block, so that hot rows cost no more for
// each hit than cold ones.
template <class Updater, int kCapacity>
class RunList {
 public:
  using Row = typename Updater::Row;
  using Scalar = typename Updater::Scalar;

  // By one thread, and a barrier before the first add().
  ROWPOOL_DEVICE void clear() {
    ROWPOOL_UNROLL
    for (uint32_t& count : counts_) count = 0;
    taken_ = 0;
    widest_dim_ = 0;
  }

  // Each run has its own `slot`, below kCapacity.
  ROWPOOL_DEVICE void add(int slot, const Row& row, Range terms, uint32_t longest_for_warp) {
    Kind kind = terms.length() <= kLongestTiny ? kTiny : kShort;
    // Most of a warp would be idle on a narrow row's short run.
    const uint32_t longest_for_group =
        row.shape.dim <= kStripeColumns ? kLongestForNarrowGroup : kLongestForGroup;
    if (terms.length() > longest_for_group || row.shape.is_partial) kind = kForWarp;
    if (terms.length() > longest_for_warp) kind = kForBlock;
    rows_[slot] = row;
    terms_[slot] = terms;
    atomic_max(&widest_dim_, row.shape.dim);
    if (kind <= kForWarp) {
      lanes_log2_[slot] = striped_lanes_log2(row.shape.dim, Updater::kQuads, warp_size());
    }
    slots_[kind][atomic_add(&counts_[kind], 1)] = static_cast<uint8_t>(slot);
  }

  // The whole block calls it, after a barrier. sum(quads, run, own terms, spot, count) adds up part
  // of a run; `quads` is a constant, and `count` is as in Stripes.
  template <class Sum>
  ROWPOOL_DEVICE void update_rows(const Updater& updater, const SplitRowWorkspace& split_rows,
                                  const Sum& sum) {
    const auto dim = static_cast<int32_t>(widest_dim_);
    if constexpr (Updater::kIsPlain && Updater::kQuads > 1) {
      if (dim <= kStripeColumns) return work_off<1>(updater, split_rows, dim, sum);
    }
    work_off<Updater::kQuads>(updater, split_rows, dim, sum);
  }

 private:
  template <int kQuads, class Sum>
  ROWPOOL_DEVICE void work_off(const Updater& updater, const SplitRowWorkspace& split_rows,
                               int32_t widest_dim, const Sum& sum) {
    using Partial = Stripes<Scalar, kQuads, true>;
    const int widest_lanes_log2 = striped_lanes_log2(widest_dim, kQuads, warp_size());
    const auto rule = updater.prepare();
    ROWPOOL_NO_UNROLL
    for (uint32_t round = 0;; ++round) {
      const Job job = take_job(round, widest_lanes_log2);
      if (job.span == 0) return;
      const Row& row = rows_[job.slot];
      const LaneGroup group(job.lanes_log2);
      // Only a row that has a warp to itself takes several.
      const int sweeps = larger(sweeps_for(row.shape.dim, kQuads, warp_size()), 1);
      const uint32_t way = group.count_in(thread_index() & (job.span - 1));
      const int32_t dim = job.exists ? row.shape.dim : 0;
      updater.template update<kQuads>(rule, row, way == 0 ? dim : 0, group, sweeps, [&](Spot spot) {
        const Range run = terms_[job.slot];
        const auto ways = static_cast<uint32_t>(group.count_in(job.span));
        auto total = sum(std::integral_constant<int, kQuads>{}, run,
                         TermRange{run.begin + way, run.end, ways}, spot, dim - spot.column);
        if (job.span > warp_size()) {
          group.template merge_across_block<kWidestWarp>(kUpdateThreads, total);
        } else {
          group.merge_across(job.span, total);
        }
        if (row.shape.is_partial && way == 0) {
          Partial::template store<Mutable>(ExactFormat<Scalar>::kType,
                                           row.shape.data + split_rows.offset_of<Scalar>(spot),
                                           dim - spot.column, total);
        }
        return total;
      });
    }
  }

  static_assert(kCapacity <= 256);
  // Tiny runs are kept apart, so that the groups of a warp finish together.
  enum Kind : uint8_t { kForBlock, kForWarp, kShort, kTiny, kKinds };
  static constexpr uint32_t kLongestTiny = 2;

  struct Job {
    int slot;
    int lanes_log2;
    int span;     // The lanes that share the run. 0 when the warp is done.
    bool exists;  // If not, the group only keeps its warp's collectives whole.
  };

  // The size of a shared run's groups orders its sum, so it follows that row alone. The short runs
  // nearly always belong to one table; if not, the spare lanes of a narrower row change no bit.
  ROWPOOL_DEVICE Job take_job(uint32_t round, int widest_lanes_log2) {
    const auto shared = [&](int slot, int span) {
      return Job{slot, lanes_log2_[slot], span, true};
    };
    if (round < counts_[kForBlock]) return shared(slots_[kForBlock][round], kUpdateThreads);
    // Runs differ in length, so a warp takes more whenever it is free.
    const uint32_t ticket = shuffle(lane_in_warp() == 0 ? atomic_add(&taken_, 1) : 0, 0);
    if (ticket < counts_[kForWarp]) return shared(slots_[kForWarp][ticket], warp_size());
    const LaneGroup group(widest_lanes_log2);
    const uint32_t first = (ticket - counts_[kForWarp]) * group.count_in(warp_size());
    const uint32_t count = counts_[kShort] + counts_[kTiny];
    if (first >= count) return {};
    const uint32_t wanted = first + group.count_in(lane_in_warp());
    const uint32_t own = smaller(wanted, count - 1);
    const int slot =
        own < counts_[kShort] ? slots_[kShort][own] : slots_[kTiny][own - counts_[kShort]];
    return {slot, widest_lanes_log2, group.size(), wanted < count};
  }

  Row rows_[kCapacity];
  Range terms_[kCapacity];
  uint8_t slots_[kKinds][kCapacity];
  uint8_t lanes_log2_[kCapacity];
  uint32_t counts_[kKinds];
  uint32_t taken_;
  uint32_t widest_dim_;
};

}  // namespace rowpool::gpu

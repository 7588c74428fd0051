#pragma once

#include <cstdint>

#include "gpu/kernels/batch_checks.h"

namespace rowpool::gpu {

struct CountPaddingArgs {
  Batch batch;
  uint32_t* counts;  // Zeroed.
};

template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void count_padding_ids(const CountPaddingArgs args) {
  const int32_t first = block_index() * kThreads;
  const BagFinder<kThreads> bags(args.batch, first, kThreads);
  const int32_t position = first + thread_index();
  if (bags.is_live(position) &&
      load_index(args.batch.ids, position) == args.batch.rule.padding_row) {
    atomic_add(&args.counts[bags.bag_of(position)], 1);
  }
}

}  // namespace rowpool::gpu

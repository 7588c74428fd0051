#include "gpu/sorter.h"

#include "gpu/kernels/rank_entries.h"
#include "gpu/runtime.h"

#include ROWPOOL_VENDOR_SORT_HEADER

namespace rowpool::gpu {

Sorter::Sorter(Arena& arena, int32_t count, uint32_t largest_key, const DeviceTraits& traits)
    : count_(count),
      key_bits_(larger(ceil_log2(int64_t{largest_key} + 1), 1)),
      warp_size_(traits.warp_size),
      is_short_(is_short_sort(count, traits)),
      input_(arena, count) {
  if (is_short_) return;
  check(vendor_sort_pairs(nullptr, scratch_bytes_, nullptr, nullptr, nullptr, nullptr, count_,
                          key_bits_, nullptr),
        "sizing the sort");
  scratch_ = arena.take<std::byte>(static_cast<int64_t>(scratch_bytes_));
}

void Sorter::sort_into(const Entries& output, Stream stream) const {
  if (is_short_) {
    const int blocks = ceil_div(count_, kBlockThreads / warp_size_ * kQuad);
    launch(rank_entries<kBlockThreads>, {"rank_entries", blocks, kBlockThreads}, stream,
           RankArgs{input_, output, count_});
    return;
  }
  log_line(kVendorName, " sort: ", count_, " keys of ", key_bits_, " bits");
  size_t bytes = scratch_bytes_;
  check(vendor_sort_pairs(scratch_, bytes, input_.keys, output.keys, input_.positions,
                          output.positions, count_, key_bits_, stream),
        "sorting");
}

}  // namespace rowpool::gpu

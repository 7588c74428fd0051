#include "gpu/sorter.h"

#include "gpu/runtime.h"

#include ROWPOOL_VENDOR_SORT_HEADER

namespace rowpool::gpu {

Sorter::Sorter(Arena& arena, int32_t count, uint32_t largest_key)
    : count_(count),
      key_bits_(larger(ceil_log2(int64_t{largest_key} + 1), 1)),
      input_(arena, count) {
  if (count_ == 0) return;
  check(vendor_sort_pairs(nullptr, scratch_bytes_, nullptr, nullptr, nullptr, nullptr, count_,
                          key_bits_, nullptr),
        "sizing the sort");
  scratch_ = arena.take<std::byte>(static_cast<int64_t>(scratch_bytes_));
}

void Sorter::sort_into(const Entries& output, Stream stream) const {
  if (count_ == 0) return;
  log_line(kVendorName, " sort: ", count_, " keys of ", key_bits_, " bits");
  size_t bytes = scratch_bytes_;
  check(vendor_sort_pairs(scratch_, bytes, input_.keys, output.keys, input_.positions,
                          output.positions, count_, key_bits_, stream),
        "sorting");
}

}  // namespace rowpool::gpu

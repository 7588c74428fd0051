#include "huge_pages.h"

#include <sys/mman.h>
#include <torch/csrc/stable/library.h>

#include <cstddef>
#include <memory>

#include "tensors.h"

namespace rowpool::binding {

void prefer_huge_pages(const Tensor& tensor) {
  constexpr size_t kPageBytes = size_t{2} << 20;
  size_t bytes = bytes_of(tensor);
  if (bytes < 2 * kPageBytes) return;
  void* first = tensor.data_ptr();
  std::align(kPageBytes, kPageBytes, first, bytes);
  madvise(first, bytes - (bytes % kPageBytes), MADV_HUGEPAGE);  // Only speed depends on it.
}

STABLE_TORCH_LIBRARY_FRAGMENT(rowpool, library) {
  library.def("_prefer_huge_pages(Tensor tensor) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(rowpool, CPU, library) {
  library.impl("_prefer_huge_pages", TORCH_BOX(&prefer_huge_pages));
}

}  // namespace rowpool::binding

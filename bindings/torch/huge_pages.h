#pragma once

#include <torch/csrc/stable/tensor.h>

namespace rowpool::binding {

// Of a large CPU tensor without gaps, before it is first written. In small pages, nearly every
// lookup of a table misses the TLB, and a fresh output takes longer to map than to fill.
void prefer_huge_pages(const torch::stable::Tensor& tensor);

}  // namespace rowpool::binding

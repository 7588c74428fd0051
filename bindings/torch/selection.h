#pragma once

#include <cstddef>
#include <cstdint>

#include "call.h"

namespace rowpool::binding {

// A selection from `input` by ids of any rank, without its output. It copies a tensor only if the
// C interface's strides cannot describe it, and must outlive the call.
class Selection {
 public:
  Selection(const Call& call, const Tensor& input, size_t axis, const Tensor& ids);
  [[nodiscard]] rowpool_selection into(const Tensor& output) const;
  // `output` is contiguous.
  void write(const Call& call, const Tensor& output) const;

 private:
  Tensor input_;
  Tensor ids_;
  ThreeStrides input_strides_{};
  int64_t id_stride_ = 1;
  rowpool_selection selection_ = sized<rowpool_selection>();
};

}  // namespace rowpool::binding

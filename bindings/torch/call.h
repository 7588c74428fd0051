#pragma once

#include <cstddef>
#include <cstdint>

#include "errors.h"
#include "handles.h"
#include "tensors.h"

namespace rowpool::binding {

// Where a call runs, and where it reports bad ids.
struct Call {
  // With `poll`, throws PastFault if the record is not empty.
  explicit Call(Device where, int64_t fault_record = -1, bool poll = false);

  // `others` is how a message speaks of the tensors that gave the device.
  void check_device(const Tensor& tensor, const char* name,
                    const char* others = "the rows are") const;
  // Also checks the device.
  [[nodiscard]] rowpool_dtype id_dtype(const Tensor& ids, const char* name) const;
  void select(const rowpool_selection* selections, size_t count) const;
  // Runs rowpool_embedding_backward, with the workspace that it needs.
  void backward(rowpool_embedding_backward_args args) const;

  Device device;
  const rowpool_context* context;
  rowpool_faults* faults;
  void* stream;
};

}  // namespace rowpool::binding

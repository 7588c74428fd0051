#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "gpu/kernels/row_reader.h"
#include "gpu/runtime.h"
#include "gpu/tuning/tables.h"
#include "ops/backend.h"

namespace rowpool::gpu {

// The table operators' launches. forward.cu and backward.cu each hold their half.
class GpuTables final : public TableKernels {
 public:
  GpuTables(int device, const DeviceTraits& traits, const SideChannel& channel,
            const TableLayout& layout);

  [[nodiscard]] BatchBytes batch_bytes(int64_t batch_size, int64_t num_ids) const override;
  [[nodiscard]] size_t update_workspace_bytes(int64_t num_pieces, int64_t num_ids) const override;

  void forward(const ForwardProblem& problem, void* stream) const override;
  void plan(const PlanProblem& problem, void* stream) const override;
  void update(const UpdateProblem& problem, void* stream) const override;

 private:
  // The slices of one format that need one size of lane group.
  struct SliceRange {
    int lanes_log2;
    int32_t first;
    int32_t count;
  };

  // One launch serves all the features of a format.
  struct FormatSlices {
    FloatType type;
    std::vector<SliceRange> widths;
  };

  std::vector<Slice> cut_slices();
  [[nodiscard]] size_t forward_workspace_bytes(int32_t num_ids) const;
  void pool(const ForwardProblem& problem, Stream stream) const;
  void copy(const ForwardProblem& problem, Stream stream) const;

  [[nodiscard]] DeviceLayout device_layout() const {
    return {tables_.get(), features_.get(), static_cast<int32_t>(layout_.features.size())};
  }

  int device_;
  DeviceTraits traits_;
  const TableLayout& layout_;
  std::vector<FormatSlices> formats_;
  int64_t lanes_per_sample_ = 0;
  Owned<Table> tables_;
  Owned<Feature> features_;
  Owned<Slice> slices_;
};

}  // namespace rowpool::gpu

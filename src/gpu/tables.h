#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "gpu/kernels/row_reader.h"
#include "gpu/runtime.h"
#include "gpu/tuning/tables.h"
#include "ops/backend.h"

namespace rowpool::gpu {

struct UpdateArgs;

// The table operators' launches. They are in forward.cu, backward.cu and single_table.cu.
class GpuTables final : public TableKernels {
 public:
  GpuTables(int device, const DeviceTraits& traits, const SideChannel& channel,
            const TableLayout& layout);

  [[nodiscard]] size_t forward_workspace_bytes(int32_t num_ids) const override;
  [[nodiscard]] PlanBytes plan_bytes(int32_t num_ids) const override;
  [[nodiscard]] size_t update_workspace_bytes(int64_t num_pieces, int64_t num_ids) const override;

  void forward(const ForwardProblem& problem, void* stream) const override;
  void plan(const PlanProblem& problem, void* stream) const override;
  void update(const UpdateProblem& problem, void* stream) const override;

  void count_padding(const Batch& batch, uint32_t* counts, void* stream) const override;
  void weight_gradients(const WeightGradientProblem& problem, void* stream) const override;
  void renorm(const RenormProblem& problem, void* stream) const override;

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
  void pool(const ForwardProblem& problem, Stream stream) const;
  void copy(const ForwardProblem& problem, Stream stream) const;
  void write_gradient(const UpdateArgs& shared, const GradientOutput& output, Stream stream) const;

  [[nodiscard]] DeviceLayout device_layout() const {
    return {tables_.get(), features_.get(), static_cast<int32_t>(layout_.features.size()),
            layout_.tables[0]};
  }

  int device_;
  DeviceTraits traits_;
  const TableLayout& layout_;
  uint64_t fingerprint_;
  std::vector<FormatSlices> formats_;
  int64_t lanes_per_sample_ = 0;
  // Null for one table with one feature.
  Owned<Table> tables_;
  Owned<Feature> features_;
  Owned<Slice> slices_;
};

}  // namespace rowpool::gpu

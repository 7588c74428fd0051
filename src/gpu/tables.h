#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "gpu/kernels/batch_checks.h"
#include "gpu/kernels/plan.h"
#include "gpu/kernels/slice.h"
#include "gpu/runtime.h"
#include "gpu/tuning/tables.h"
#include "ops/backend.h"

namespace rowpool::gpu {

struct CacheArgs;
struct LongBagWorkspace;
struct PoolArgs;
struct UpdateArgs;

// The table operators' launches, which are in the .cu files beside this one.
class GpuTables final : public TableKernels {
 public:
  GpuTables(int device, const DeviceTraits& traits, const SideChannel& channel,
            const TableLayout& layout);

  [[nodiscard]] size_t forward_workspace_bytes(const Batch& batch, bool int8_output) const override;
  [[nodiscard]] PlanBytes plan_bytes(int32_t num_ids) const override;
  [[nodiscard]] size_t update_workspace_bytes(int64_t num_pieces, int64_t num_ids) const override;

  void forward(const ForwardProblem& problem, void* stream) const override;
  void plan(const PlanProblem& problem, void* stream) const override;
  void update(const UpdateProblem& problem, void* stream) const override;

  [[nodiscard]] size_t cache_bytes(int num_moments) const override;
  [[nodiscard]] size_t prefetch_workspace_bytes(int num_moments, int32_t num_ids) const override;
  void prefetch(const PrefetchProblem& problem, void* stream) const override;
  void flush(const HostTables& host, rowpool_flush_mode mode, void* stream) const override;

  void count_padding(const Batch& batch, uint32_t* counts, void* stream) const override;
  void weight_gradients(const WeightGradientProblem& problem, void* stream) const override;
  void renorm(const RenormProblem& problem, void* stream) const override;

  void quantize(const QuantizeProblem& problem, void* stream) const override;
  void dequantize(const std::byte* storage, const Matrix<std::byte>& output,
                  void* stream) const override;

 private:
  struct SliceRange {
    int32_t first;
    int32_t count;
  };

  // The slices that need one size of lane group.
  struct Width {
    int lanes_log2;
    std::array<SliceRange, most_halvings(kWidestWarp) + 1> by_halvings;
  };

  [[nodiscard]] int lanes_log2_of(int32_t dim) const;
  // Over the features of pooled tables.
  [[nodiscard]] int32_t mean_dim() const {
    return layout_.output_columns / static_cast<int32_t>(layout_.features.size());
  }
  // Whether forward's own kernel can: one lane group must see a whole result.
  [[nodiscard]] bool writes_int8() const { return serves_ && most_slices_ == 1; }
  [[nodiscard]] const char* family_name() const {
    return serves_ ? "any type" : name_of(layout_.tables[0].type);
  }

  // Refuses host memory that kernels could not use.
  void check_reachable(const HostTables& host) const;
  [[nodiscard]] CacheArgs cache_args(const HostTables& host) const;

  void prepare_backward(const SideChannel& channel);
  std::vector<Slice> cut_slices();
  [[nodiscard]] int64_t lanes_per_sample() const;
  void pool(const ForwardProblem& problem, const LongBagWorkspace& long_bags, Stream stream) const;
  void pool_blocks(const ForwardProblem& problem, const LongBagWorkspace& long_bags,
                   Stream stream) const;
  [[nodiscard]] PoolArgs pool_args(const ForwardProblem& problem, const LongBagWorkspace& long_bags,
                                   const PoolTuning& tuning, int64_t mean_slices) const;
  void copy(const ForwardProblem& problem, Stream stream) const;
  void write_int8_output(const ForwardProblem& problem, const Matrix<std::byte>& results,
                         Stream stream) const;
  void write_gradient(const UpdateArgs& shared, const GradientOutput& output, bool is_plain,
                      Stream stream) const;
  // See update_args.h.
  [[nodiscard]] bool is_plain(const UpdateProblem& problem) const;

  [[nodiscard]] DeviceLayout device_layout() const {
    return {tables_.get(), features_.get(), static_cast<int32_t>(layout_.features.size()),
            layout_.tables[0]};
  }

  int device_;
  DeviceTraits traits_;
  const TableLayout& layout_;
  uint64_t fingerprint_;
  bool serves_;  // Forward takes the kernels of the family AnyType.
  int32_t lane_columns_;
  int32_t most_slices_;  // Of a table.
  std::vector<Width> widths_;
  uint32_t num_row_types_ = 1;
  std::vector<Segment> segments_;
  bool has_whole_quads_ = true;  // All the rows, if the storage is aligned.
  int most_passes_ = 0;          // Of their sorts.
  // Null for one table with one feature.
  Owned<Segment> device_segments_;
  Owned<Table> tables_;
  Owned<Feature> features_;
  Owned<Slice> slices_;       // Without pooling, each feature is one.
  Owned<RowType> row_types_;  // Only without pooling.
};

}  // namespace rowpool::gpu

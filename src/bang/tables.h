#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "bang/batch.h"
#include "bang/sdk.h"
#include "ops/backend.h"

namespace rowpool::bang {

// Each operator is defined beside its kernels.
class CardTables final : public TableKernels {
 public:
  CardTables(const Card& card, const TableLayout& layout);

  [[nodiscard]] size_t forward_workspace_bytes(const Batch& batch, bool int8_output) const override;
  [[nodiscard]] PlanBytes plan_bytes(int32_t num_ids) const override;
  [[nodiscard]] size_t update_workspace_bytes(int64_t num_pieces, int64_t num_ids) const override;

  void forward(const ForwardProblem& problem, void* stream) const override;
  void plan(const PlanProblem& problem, void* stream) const override;
  void update(const UpdateProblem& problem, void* stream) const override;

  // Host tables were refused, so there is nothing to cache.
  [[nodiscard]] size_t cache_bytes(int /*num_moments*/) const override { return 0; }
  [[nodiscard]] size_t prefetch_workspace_bytes(int /*num_moments*/,
                                                int32_t /*num_ids*/) const override {
    return 0;
  }
  void prefetch(const PrefetchProblem& /*problem*/, void* /*stream*/) const override {}
  void flush(const HostTables& /*host*/, rowpool_flush_mode /*mode*/,
             void* /*stream*/) const override {}

  void count_padding(const Batch& batch, uint32_t* counts, void* stream) const override;
  void weight_gradients(const WeightGradientProblem& problem, void* stream) const override;
  void renorm(const RenormProblem& problem, void* stream) const override;

  void quantize(const QuantizeProblem& problem, void* stream) const override;
  void dequantize(const std::byte* storage, const Matrix<std::byte>& output,
                  void* stream) const override;

 private:
  const Card& card_;
  const TableLayout& layout_;
  std::optional<CardMemory> tables_;
  std::optional<CardMemory> features_;
  CardLayout on_card_;
};

}  // namespace rowpool::bang

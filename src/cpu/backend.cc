#include "ops/backend.h"

#include <cstdlib>
#include <memory>
#include <string>

#include "core/arena.h"
#include "core/error.h"
#include "cpu/bags.h"
#include "cpu/forward.h"
#include "cpu/gather.h"
#include "cpu/plan.h"
#include "cpu/quantize.h"
#include "cpu/renorm.h"
#include "cpu/repairs.h"
#include "cpu/rope.h"
#include "cpu/targets.h"
#include "cpu/threads.h"
#include "cpu/update.h"
#include "cpu/weight_gradients.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/backend.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace rowpool::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace rowpool::cpu {
namespace {

HWY_EXPORT(target_name);

std::string names_of(int64_t targets) {
  std::string names;
  for (int64_t rest = targets; rest != 0; rest &= rest - 1) {
    if (!names.empty()) names += ',';
    names += hwy::TargetName(rest & -rest);
  }
  return names;
}

// Highway takes the best instruction set that is not disabled.
bool follow_wanted_target() {
  const char* wanted = std::getenv("ROWPOOL_CPU_TARGET");
  if (wanted == nullptr || *wanted == '\0') return false;
  const int64_t offered = HWY_TARGETS & hwy::SupportedTargets();
  for (int64_t rest = offered; rest != 0; rest &= rest - 1) {
    const int64_t target = rest & -rest;
    if (names_of(target) != wanted) continue;
    hwy::DisableTargets(target - 1);
    return true;
  }
  fail(ROWPOOL_UNSUPPORTED, "ROWPOOL_CPU_TARGET is '", wanted, "', but this processor has only ",
       names_of(offered));
}

class CpuTableKernels final : public TableKernels {
 public:
  CpuTableKernels(const TableLayout& layout, Threads threads)
      : layout_(layout), fingerprint_(fingerprint_of(layout)), threads_(threads) {}

  [[nodiscard]] size_t forward_workspace_bytes(const Batch& batch,
                                               bool int8_output) const override {
    return look_up_workspace_bytes(layout_, batch, int8_output);
  }

  [[nodiscard]] PlanBytes plan_bytes(int32_t num_ids) const override {
    return {bytes_of<Plan>(num_ids), bytes_of<PlanWorkspace>(num_ids)};
  }

  [[nodiscard]] size_t update_workspace_bytes(int64_t num_pieces, int64_t num_ids) const override {
    return bytes_of<UpdateWorkspace>(layout_, num_pieces, num_ids);
  }

  void forward(const ForwardProblem& problem, void* /*stream*/) const override {
    if (problem.plan) mark_as_failed(fingerprint_, *problem.plan);
    look_up(layout_, threads_, problem);
    if (problem.plan) make_plan(layout_, fingerprint_, threads_, *problem.plan);
  }

  void plan(const PlanProblem& problem, void* /*stream*/) const override {
    make_plan(layout_, fingerprint_, threads_, problem);
  }

  void update(const UpdateProblem& problem, void* /*stream*/) const override {
    check_plans(layout_, fingerprint_, problem);
    update_tables(layout_, threads_, problem);
  }

  // Host tables are already in the CPU's memory.
  [[nodiscard]] size_t cache_bytes(int /*num_moments*/) const override { return 0; }
  [[nodiscard]] size_t prefetch_workspace_bytes(int /*num_moments*/,
                                                int32_t /*num_ids*/) const override {
    return 0;
  }
  void prefetch(const PrefetchProblem& /*problem*/, void* /*stream*/) const override {}
  void flush(const HostTables& /*host*/, rowpool_flush_mode /*mode*/,
             void* /*stream*/) const override {}

  void count_padding(const Batch& batch, uint32_t* counts, void* /*stream*/) const override {
    count_padding_ids(threads_, batch, counts);
  }

  void weight_gradients(const WeightGradientProblem& problem, void* /*stream*/) const override {
    write_weight_gradients(layout_, threads_, problem);
  }

  void renorm(const RenormProblem& problem, void* /*stream*/) const override {
    limit_norms(layout_.tables[0], threads_, problem);
  }

  void quantize(const QuantizeProblem& problem, void* /*stream*/) const override {
    quantize_rows(layout_.tables[0], threads_, problem);
  }

  void dequantize(const std::byte* storage, const Matrix<std::byte>& output,
                  void* /*stream*/) const override {
    look_up_every_row(layout_, threads_, storage, output);
  }

 private:
  const TableLayout& layout_;
  uint64_t fingerprint_;
  Threads threads_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const rowpool_context_options& options)
      : name_(HWY_DYNAMIC_DISPATCH(target_name)()), threads_(options.parallel_for, options.pool) {}

  [[nodiscard]] const std::string& name() const override { return name_; }

  [[nodiscard]] std::unique_ptr<FaultRecord> make_fault_record() const override {
    return std::make_unique<RepairRecord>();
  }

  void gather(const GatherProblem& problem, void* /*stream*/) const override {
    select_rows(threads_, problem);
  }

  void rope(const RopeProblem& problem, void* /*stream*/) const override {
    rotate_heads(threads_, problem);
  }

  [[nodiscard]] std::unique_ptr<TableKernels> make_table_kernels(
      const TableLayout& layout) const override {
    return std::make_unique<CpuTableKernels>(layout, threads_);
  }

 private:
  std::string name_;
  Threads threads_;
};

std::unique_ptr<Device> open_device(const rowpool_context_options& options) {
  [[maybe_unused]] static const bool kFollows = follow_wanted_target();
  return std::make_unique<CpuDevice>(options);
}

}  // namespace

const Backend& backend() {
  static const std::string kTargets = names_of(HWY_TARGETS);
  static const Backend kBackend{"cpu", kTargets.c_str(), [] { return 1; }, open_device};
  return kBackend;
}

}  // namespace rowpool::cpu
#endif

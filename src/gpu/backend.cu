#include "ops/backend.h"

#include <memory>
#include <string>

#include "gpu/fault_record.h"
#include "gpu/gather.h"
#include "gpu/rope.h"
#include "gpu/runtime.h"
#include "gpu/tables.h"
#include "gpu/targets.h"

namespace rowpool::gpu {
namespace {

void check_served(FloatType type) {
  if (type == FloatType::kFloat64 && !kHasDouble) {
    fail(ROWPOOL_UNSUPPORTED, "this ", kVendorName, " device has no float64; use float32");
  }
}

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(int index) : index_(index), channel_(index) {
    DeviceProperties properties{};
    check(ROWPOOL_RUNTIME(GetDeviceProperties)(&properties, index), "reading the device");
    name_ = properties.name;
    traits_ = {properties.warpSize,
               properties.multiProcessorCount,
               properties.maxThreadsPerMultiProcessor,
               /*launches_early=*/false,
               kVendor,
               &tuning_};
    if (traits_.warp_size < kVendor.narrowest_warp || traits_.warp_size > kVendor.widest_warp) {
      fail(ROWPOOL_UNSUPPORTED, name_, " has warps of ", traits_.warp_size, " lanes, but the ",
           kVendorName, " kernels serve ", kVendor.narrowest_warp, " to ", kVendor.widest_warp);
    }
    const DeviceScope scope(index);
    check(query_early_launch(traits_.launches_early), "finding kernels for this device");
  }

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] Tuning* tuning() const override { return &tuning_; }

  [[nodiscard]] std::unique_ptr<FaultRecord> make_fault_record() const override {
    return std::make_unique<GpuFaultRecord>(channel_);
  }

  void gather(const GatherProblem& problem, void* stream) const override {
    if (problem.conversion) check_served(problem.conversion->from);
    const DeviceScope scope(index_);
    launch_gather(problem, traits_, static_cast<Stream>(stream));
  }

  void rope(const RopeProblem& problem, void* stream) const override {
    check_served(problem.type);
    const DeviceScope scope(index_);
    launch_rope(problem, traits_, static_cast<Stream>(stream));
  }

  [[nodiscard]] std::unique_ptr<TableKernels> make_table_kernels(
      const TableLayout& layout) const override {
    check_served(layout.tables[0].type);  // float64 mixes with no other type.
    return std::make_unique<GpuTables>(index_, traits_, channel_, layout);
  }

 private:
  int index_;
  SideChannel channel_;
  std::string name_;
  mutable Tuning tuning_{list_settings()};
  DeviceTraits traits_{};
};

int count_devices() {
  int count = 0;
  const RuntimeStatus status = ROWPOOL_RUNTIME(GetDeviceCount)(&count);
  if (status == ROWPOOL_RUNTIME(ErrorNoDevice) ||
      status == ROWPOOL_RUNTIME(ErrorInsufficientDriver)) {
    log_line(kVendorName, " has no device: ", ROWPOOL_RUNTIME(GetErrorString)(status));
    return 0;
  }
  check(status, "counting the devices");
  return count;
}

std::unique_ptr<Device> open_device(const rowpool_context_options& options) {
  return std::make_unique<GpuDevice>(options.device);
}

}  // namespace

const Backend& backend() {
  static constexpr Backend kBackend{kVendorName, kCompiledTargets, count_devices, open_device};
  return kBackend;
}

}  // namespace rowpool::gpu

// A PrivateUse1 device for PyTorch, made as a vendor's plug-in is, whose streams are the
// emulator's. Its memory is the host's, and PyTorch's own operators run on the CPU.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/strides.h>
#include <torch/library.h>

#include <array>
#include <cstring>
#include <optional>
#include <utility>

#include "emulator/runtime.h"

namespace {

constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;
constexpr c10::DeviceIndex kDevices = 3;
constexpr c10::StreamId kStreams = 4;  // Of each device.

std::array<std::array<rowpool::emulator::StreamState, kStreams>, kDevices> streams;
thread_local c10::DeviceIndex current_device = 0;
thread_local std::array<c10::StreamId, kDevices> current_streams{};

// Work has finished when its call returns, so there is never anything to wait for.
// NOLINTBEGIN(readability-identifier-naming): PyTorch names these.
class Guard : public c10::impl::NoOpDeviceGuardImpl<kType> {
 public:
  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override { return kDevices; }
  [[nodiscard]] c10::Device getDevice() const override { return {kType, current_device}; }
  void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current_device = device.index();
  }
  [[nodiscard]] c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }
  [[nodiscard]] c10::Stream getStream(c10::Device device) const noexcept override {
    return c10::Stream(c10::Stream::UNSAFE, device, current_streams[device.index()]);
  }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    const c10::Stream before = getStream(stream.device());
    current_streams[stream.device_index()] = stream.id();
    return before;
  }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
};

class Hooks : public at::PrivateUse1HooksInterface {
 public:
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return true; }
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return true; }
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override {
    return c10::GetCPUAllocator();
  }
};
// NOLINTEND(readability-identifier-naming)

class Allocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* memory = c10::alloc_cpu(bytes);
    if (bytes > 0) std::memset(memory, 0xCD, bytes);
    return {memory, memory, c10::free_cpu, {kType, current_device}};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

Allocator allocator;

at::Tensor empty_strided(c10::IntArrayRef shape, c10::IntArrayRef strides,
                         std::optional<c10::ScalarType> type, std::optional<c10::Layout> /*layout*/,
                         std::optional<c10::Device> device, std::optional<bool> /*pinned*/) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(shape, strides, &allocator,
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(type));
}

at::Tensor empty(c10::IntArrayRef shape, std::optional<c10::ScalarType> type,
                 std::optional<c10::Layout> layout, std::optional<c10::Device> device,
                 std::optional<bool> pinned, std::optional<c10::MemoryFormat> /*format*/) {
  return empty_strided(shape, c10::contiguous_strides(shape), type, layout, device, pinned);
}

at::Tensor on_host(const at::Tensor& tensor) {
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(),
                       tensor.options().device(c10::kCPU));
}

at::Tensor copy_from(const at::Tensor& source, const at::Tensor& target, bool /*non_blocking*/) {
  on_host(target).copy_(on_host(source));
  return target;
}

at::Tensor copy_from_and_resize(const at::Tensor& source, const at::Tensor& target) {
  if (target.sizes() != source.sizes()) {
    const at::Tensor resized = target.new_empty(source.sizes());
    target.unsafeGetTensorImpl()->set_storage_keep_dtype(resized.storage());
    target.unsafeGetTensorImpl()->set_sizes_and_strides(resized.sizes(), resized.strides(), 0);
  }
  return copy_from(source, target, false);
}

void record_stream(at::Tensor& /*tensor*/, c10::Stream /*stream*/) {}

void run_on_cpu(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  TORCH_CHECK(handle.operator_name().getNamespace() == "aten", handle.operator_name(),
              " has no kernel for PrivateUse1");
  at::native::cpu_fallback(handle, stack, /*error_on_views=*/true);
}

}  // namespace

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard)

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  c10::SetAllocator(kType, &allocator);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("_copy_from", copy_from);
  library.impl("_copy_from_and_resize", copy_from_and_resize);
  library.impl("record_stream", record_stream);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}

#pragma GCC visibility push(default)
extern "C" {

// torch_musa and torch_mlu have the same, under their own names.
int32_t aoti_torch_get_current_emulator_stream(int32_t device, void** stream) {
  *stream = &streams.at(device).at(current_streams.at(device));
  return 0;
}

// The kernels that were sent to a stream since the last call.
int64_t take_launches(int32_t device, int32_t stream) {
  return std::exchange(streams.at(device).at(stream).launches, 0);
}
}
#pragma GCC visibility pop

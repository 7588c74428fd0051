#pragma once

#include <torch/csrc/stable/device.h>
#include <torch/csrc/stable/library.h>

#include <ostream>
#include <string_view>

// Which of PyTorch's devices this build serves, and their streams.
namespace rowpool::binding {

using torch::headeronly::DeviceType;
using torch::stable::Device;

// The build's ROWPOOL_GPU.
std::string_view gpu_vendor();
// What that vendor's PyTorch calls its devices: CUDA, or PrivateUse1 under a name such as "musa".
DeviceType gpu_type();
std::string_view gpu_type_name();

// The stable ABI cannot tell what PrivateUse1 is called, so Python does, for messages.
void set_private_device_name(std::string_view name);

// It prints as it does in Python, and costs nothing until a check fails.
struct NameOf {
  Device device;
};
std::ostream& operator<<(std::ostream& out, const NameOf& name);

// Throws unless `device` is the CPU, or a GPU of this build's vendor. Too slow for every call.
void check_served(Device device);

// PyTorch's current stream on a device that is served; null on the CPU.
void* current_stream(Device device);

}  // namespace rowpool::binding

// Every build takes both kinds of GPU, and refuses the one that it does not serve. Left without a
// kernel, a vendor's PyTorch might copy the tables to the CPU and back.
#define ROWPOOL_IMPLEMENT_ON_DEVICES(implement)                             \
  STABLE_TORCH_LIBRARY_IMPL(rowpool, CPU, library) { implement(library); }  \
  STABLE_TORCH_LIBRARY_IMPL(rowpool, CUDA, library) { implement(library); } \
  STABLE_TORCH_LIBRARY_IMPL(rowpool, PrivateUse1, library) { implement(library); }

#include "emulator/runtime.h"

#include <array>
#include <cstdlib>
#include <cstring>

#include "core/arithmetic.h"
#include "emulator/grid.h"
#include "emulator/traits.h"

namespace rowpool::emulator {
namespace {

// Few multiprocessors, so that small problems already fill a device.
constexpr std::array<DeviceProperties, 3> kDevices = {{{"emulator, 32 lanes", 32, 4, 2048},
                                                       {"emulator, 64 lanes", 64, 4, 2048},
                                                       {"emulator, 128 lanes", 128, 4, 2048}}};
constexpr size_t kAllocationAlignment = 256;

thread_local int current_device = 0;

bool has_vendor() { return &traits() != &kVendors[0]; }

int count_devices() {
  if (!has_vendor()) return kDevices.size();
  return traits().narrowest_warp == traits().widest_warp ? 1 : 2;
}

bool exists(int device) { return device >= 0 && device < count_devices(); }

const DeviceProperties& properties_of(int device) {
  if (!has_vendor()) return kDevices.at(device);
  const int lanes = device == 0 ? traits().narrowest_warp : traits().widest_warp;
  return kDevices.at(ceil_log2(lanes / kDevices[0].warpSize));
}

}  // namespace

const char* GetErrorString(Status status) {
  constexpr std::array kMessages = {
      "no error",      "invalid value", "invalid device",     "invalid launch configuration",
      "out of memory", "no device",     "insufficient driver"};
  return kMessages.at(status);
}

Status GetDeviceCount(int* count) {
  *count = count_devices();
  return Success;
}

Status GetDeviceProperties(DeviceProperties* properties, int device) {
  if (!exists(device)) return ErrorInvalidDevice;
  *properties = properties_of(device);
  return Success;
}

Status GetDevice(int* device) {
  *device = current_device;
  return Success;
}

Status SetDevice(int device) {
  if (!exists(device)) return ErrorInvalidDevice;
  current_device = device;
  return Success;
}

Status Malloc(void** pointer, size_t bytes) {
  if (posix_memalign(pointer, kAllocationAlignment, bytes) != 0) return ErrorMemoryAllocation;
  return MemsetAsync(*pointer, 0xCD, bytes, nullptr);
}

Status Free(void* pointer) {
  std::free(pointer);
  return Success;
}

Status MemcpyAsync(void* to, const void* from, size_t bytes, MemcpyKind /*kind*/,
                   Stream /*stream*/) {
  if (bytes > 0) std::memcpy(to, from, bytes);
  return Success;
}

Status MemsetAsync(void* to, int value, size_t bytes, Stream /*stream*/) {
  if (bytes > 0) std::memset(to, value, bytes);
  return Success;
}

Status Launch(uint32_t blocks, uint32_t threads, size_t argument_bytes, bool early,
              const std::function<void()>& thread_body) {
  const int width = properties_of(current_device).warpSize;
  if (argument_bytes > traits().most_argument_bytes) return ErrorInvalidValue;
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 ||
      int64_t{threads} > traits().most_threads ||
      int64_t{blocks} * threads > traits().most_grid_threads || threads % width != 0) {
    return ErrorInvalidConfiguration;
  }
  run_grid({static_cast<int>(blocks), static_cast<int>(threads), width, early}, thread_body);
  return Success;
}

}  // namespace rowpool::emulator

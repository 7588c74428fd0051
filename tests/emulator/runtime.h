#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

// The host runtime, under the names that vendors give it after their prefix. Device memory is host
// memory, and every call has finished when it returns, so streams and capture modes order nothing.
// NOLINTBEGIN(readability-identifier-naming)
namespace rowpool::emulator {

enum Status : uint8_t {
  Success,
  ErrorInvalidValue,
  ErrorInvalidDevice,
  ErrorInvalidConfiguration,
  ErrorMemoryAllocation,
  ErrorNoDevice,
  ErrorInsufficientDriver,
};

enum StreamCaptureMode : uint8_t { StreamCaptureModeRelaxed };
enum StreamFlags : uint8_t { StreamNonBlocking };
enum MemcpyKind : uint8_t { MemcpyDefault };

// A test may make its own, to learn where kernels were sent.
struct StreamState {
  int64_t launches = 0;
};
using Stream = StreamState*;

struct DeviceProperties {
  const char* name;
  int warpSize;
  int multiProcessorCount;
  int maxThreadsPerMultiProcessor;
};

const char* GetErrorString(Status status);
inline Status GetLastError() { return Success; }

// By default, devices 0, 1 and 2 have warps of 32, 64 and 128 lanes. A vendor has a device with its
// narrowest warp, and another with its widest if that differs.
Status GetDeviceCount(int* count);
Status GetDeviceProperties(DeviceProperties* properties, int device);
Status GetDevice(int* device);
Status SetDevice(int device);

// New memory holds garbage.
Status Malloc(void** pointer, size_t bytes);
Status Free(void* pointer);
inline Status HostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  *on_device = on_host;
  return Success;
}
Status MemcpyAsync(void* to, const void* from, size_t bytes, MemcpyKind kind, Stream stream);
Status MemsetAsync(void* to, int value, size_t bytes, Stream stream);

inline Status StreamCreateWithFlags(Stream* stream, StreamFlags /*flags*/) {
  *stream = nullptr;
  return Success;
}
inline Status StreamDestroy(Stream /*stream*/) { return Success; }
inline Status StreamSynchronize(Stream /*stream*/) { return Success; }
inline Status ThreadExchangeStreamCaptureMode(StreamCaptureMode* /*mode*/) { return Success; }

// Runs on the calling thread's current device, if the vendor's limits allow it.
Status Launch(uint32_t blocks, uint32_t threads, size_t argument_bytes, bool early,
              const std::function<void()>& thread_body);

}  // namespace rowpool::emulator
// NOLINTEND(readability-identifier-naming)

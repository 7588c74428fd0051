#include "gpu/runtime.h"

#include "core/error.h"

namespace rowpool::gpu {
namespace {

// While any thread captures a graph, the runtime refuses allocations and waits unless told that
// they are deliberate.
class BesideCapture {
 public:
  BesideCapture() { exchange(); }
  ~BesideCapture() { exchange(); }
  BesideCapture(const BesideCapture&) = delete;
  BesideCapture& operator=(const BesideCapture&) = delete;

 private:
  void exchange() { (void)ROWPOOL_RUNTIME(ThreadExchangeStreamCaptureMode)(&mode_); }

  ROWPOOL_RUNTIME(StreamCaptureMode) mode_ = ROWPOOL_RUNTIME(StreamCaptureModeRelaxed);
};

}  // namespace

void check(RuntimeStatus status, const char* action) {
  if (status == ROWPOOL_RUNTIME(Success)) return;
  (void)ROWPOOL_RUNTIME(GetLastError)();  // Or the next call would report it again.
  fail(status == ROWPOOL_RUNTIME(ErrorMemoryAllocation) ? ROWPOOL_OUT_OF_MEMORY
                                                        : ROWPOOL_DEVICE_ERROR,
       action, ": ", ROWPOOL_RUNTIME(GetErrorString)(status));
}

void fill_with_zeros(void* memory, size_t bytes, Stream stream) {
  if (bytes > 0) check(ROWPOOL_RUNTIME(MemsetAsync)(memory, 0, bytes, stream), "zeroing");
}

void check_pinned(const char* name, void* memory, size_t bytes) {
  if (memory == nullptr || bytes == 0) return;
  for (void* end : {memory, static_cast<void*>(static_cast<std::byte*>(memory) + bytes - 1)}) {
    void* on_device = nullptr;
    if (ROWPOOL_RUNTIME(HostGetDevicePointer)(&on_device, end, 0) != ROWPOOL_RUNTIME(Success)) {
      (void)ROWPOOL_RUNTIME(GetLastError)();
    }
    require(on_device == end, name, " is ", memory, ", whose ", bytes,
            " bytes are not pinned host memory that the device can reach at that address");
  }
}

DeviceScope::DeviceScope(int device) : device_(device) {
  check(ROWPOOL_RUNTIME(GetDevice)(&previous_), "reading the current device");
  if (previous_ != device_) check(ROWPOOL_RUNTIME(SetDevice)(device_), "selecting the device");
}

DeviceScope::~DeviceScope() {
  if (previous_ != device_) (void)ROWPOOL_RUNTIME(SetDevice)(previous_);
}

void Release::operator()(void* memory) const {
  const BesideCapture beside;
  (void)(mapped ? free_mapped(memory) : ROWPOOL_RUNTIME(Free)(memory));
}

SideChannel::SideChannel(int device) : device_(device) {
  const BesideCapture beside;
  const DeviceScope scope(device_);
  check(ROWPOOL_RUNTIME(StreamCreateWithFlags)(&stream_, ROWPOOL_RUNTIME(StreamNonBlocking)),
        "creating a stream");
}

SideChannel::~SideChannel() { (void)ROWPOOL_RUNTIME(StreamDestroy)(stream_); }

void SideChannel::copy(void* to, const void* from, size_t bytes) const {
  const BesideCapture beside;
  const DeviceScope scope(device_);
  check(ROWPOOL_RUNTIME(MemcpyAsync)(to, from, bytes, ROWPOOL_RUNTIME(MemcpyDefault), stream_),
        "copying");
  check(ROWPOOL_RUNTIME(StreamSynchronize)(stream_), "copying");
}

void* SideChannel::allocate(size_t bytes, bool mapped) const {
  const BesideCapture beside;
  const DeviceScope scope(device_);
  void* memory = nullptr;
  check(mapped ? allocate_mapped(&memory, bytes) : ROWPOOL_RUNTIME(Malloc)(&memory, bytes),
        "allocating");
  std::unique_ptr<void, Release> owned(memory, Release{mapped});
  if (mapped) check_pinned("the runtime's mapped memory", memory, bytes);
  return owned.release();
}

}  // namespace rowpool::gpu

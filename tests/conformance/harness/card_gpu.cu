// The harness on any GPU vendor's card, through that vendor's header.

#include <cstring>
#include <stdexcept>

#include "conformance/harness/runtime.h"
#include "gpu/vendor/vendor.h"

namespace conformance::card {
namespace {

namespace gpu = rowpool::gpu;

void check(gpu::RuntimeStatus status) {
  if (status == ROWPOOL_RUNTIME(Success)) return;
  throw std::runtime_error(ROWPOOL_RUNTIME(GetErrorString)(status));
}

std::shared_ptr<void> allocate(int device, size_t bytes) {
  void* memory = nullptr;
  check(ROWPOOL_RUNTIME(SetDevice)(device));
  check(ROWPOOL_RUNTIME(Malloc)(&memory, bytes));
  return {memory, [](void* at) { (void)ROWPOOL_RUNTIME(Free)(at); }};
}

std::shared_ptr<void> allocate_zeros(int device, size_t bytes) {
  std::shared_ptr<void> memory = allocate(device, bytes);
  check(ROWPOOL_RUNTIME(MemsetAsync)(memory.get(), 0, bytes, nullptr));
  return memory;
}

void copy(void* to, const void* from, size_t bytes, Runtime::Way /*way*/) {
  check(ROWPOOL_RUNTIME(Memcpy)(to, from, bytes, ROWPOOL_RUNTIME(MemcpyDefault)));
}

std::shared_ptr<void> make_stream(int device) {
  gpu::Stream stream = nullptr;
  check(ROWPOOL_RUNTIME(SetDevice)(device));
  check(ROWPOOL_RUNTIME(StreamCreate)(&stream));
  return {stream, [](gpu::Stream made) { (void)ROWPOOL_RUNTIME(StreamDestroy)(made); }};
}

void wait(int device) {
  check(ROWPOOL_RUNTIME(SetDevice)(device));
  check(ROWPOOL_RUNTIME(DeviceSynchronize)());
}

std::shared_ptr<void> allocate_pinned(int device, size_t bytes) {
  void* memory = nullptr;
  check(ROWPOOL_RUNTIME(SetDevice)(device));
  check(gpu::allocate_mapped(&memory, bytes));
  return {memory, [](void* at) { (void)gpu::free_mapped(at); }};
}

void copy_pinned(void* to, const void* from, size_t bytes, Runtime::Way /*way*/) {
  check(ROWPOOL_RUNTIME(DeviceSynchronize)());
  std::memcpy(to, from, bytes);
}

}  // namespace

const Runtime& runtime() {
  static const Runtime kRuntime{allocate, allocate_zeros, copy, make_stream, wait};
  return kRuntime;
}

const Runtime& pinned_runtime() {
  static const Runtime kRuntime{allocate_pinned, nullptr, copy_pinned, nullptr, nullptr};
  return kRuntime;
}

std::function<void()> capture(void* stream, const std::function<void()>& calls) {
  using Executable = ROWPOOL_RUNTIME(GraphExec_t);
  auto* const own = static_cast<gpu::Stream>(stream);
  // In the global mode, any wait or allocation by the calls fails the capture.
  check(ROWPOOL_RUNTIME(StreamBeginCapture)(own, ROWPOOL_RUNTIME(StreamCaptureModeGlobal)));
  calls();
  ROWPOOL_RUNTIME(Graph_t) graph = nullptr;
  check(ROWPOOL_RUNTIME(StreamEndCapture)(own, &graph));
  Executable made = nullptr;
  // Every vendor has the form with five arguments.
  const gpu::RuntimeStatus status =
      ROWPOOL_RUNTIME(GraphInstantiate)(&made, graph, nullptr, nullptr, 0);
  check(ROWPOOL_RUNTIME(GraphDestroy)(graph));
  check(status);
  const std::shared_ptr<void> executable(
      made, [](Executable done) { (void)ROWPOOL_RUNTIME(GraphExecDestroy)(done); });
  return [executable, own] {
    check(ROWPOOL_RUNTIME(GraphLaunch)(static_cast<Executable>(executable.get()), own));
  };
}

}  // namespace conformance::card

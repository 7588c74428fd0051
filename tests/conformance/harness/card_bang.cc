// The harness on a Cambricon card.

#include <cnrt.h>

#include <stdexcept>

#include "conformance/harness/runtime.h"

namespace conformance::card {
namespace {

void check(cnrtRet_t status) {
  if (status != cnrtSuccess) throw std::runtime_error(cnrtGetErrorStr(status));
}

std::shared_ptr<void> allocate(int device, size_t bytes) {
  void* memory = nullptr;
  check(cnrtSetDevice(device));
  check(cnrtMalloc(&memory, bytes));
  return {memory, cnrtFree};
}

std::shared_ptr<void> allocate_zeros(int device, size_t bytes) {
  std::shared_ptr<void> memory = allocate(device, bytes);
  check(cnrtMemsetAsync(memory.get(), 0, bytes, nullptr));
  check(cnrtSyncDevice());
  return memory;
}

void copy(void* to, const void* from, size_t bytes, Runtime::Way way) {
  check(cnrtSyncDevice());  // A copy waits for no queue.
  check(cnrtMemcpy(to, const_cast<void*>(from), bytes,
                   way == Runtime::Way::kToHost ? cnrtMemcpyDevToHost : cnrtMemcpyHostToDev));
}

std::shared_ptr<void> make_stream(int device) {
  cnrtQueue_t queue = nullptr;
  check(cnrtSetDevice(device));
  check(cnrtQueueCreate(&queue));
  return {queue, cnrtQueueDestroy};
}

void wait(int device) {
  check(cnrtSetDevice(device));
  check(cnrtSyncDevice());
}

}  // namespace

const Runtime& runtime() {
  static constexpr Runtime kRuntime{allocate, allocate_zeros, copy, make_stream, wait};
  return kRuntime;
}

const Runtime& pinned_runtime() {
  throw std::runtime_error("a Cambricon card has no tables in host memory");
}

std::function<void()> capture(void* stream, const std::function<void()>& calls) {
  auto* const queue = static_cast<cnrtQueue_t>(stream);
  check(cnrtQueueBeginCapture(queue, cnrtQueueCaptureModeGlobal));
  calls();
  cnrtTaskTopo_t graph = nullptr;
  check(cnrtQueueEndCapture(queue, &graph));
  cnrtTaskTopoEntity_t made = nullptr;
  const cnrtRet_t status = cnrtTaskTopoInstantiate(&made, graph, nullptr, nullptr, 0);
  check(cnrtTaskTopoDestroy(graph));
  check(status);
  const std::shared_ptr<void> executable(made, cnrtTaskTopoEntityDestroy);
  return [executable, queue] {
    check(cnrtTaskTopoEntityInvoke(static_cast<cnrtTaskTopoEntity_t>(executable.get()), queue));
  };
}

}  // namespace conformance::card

#include "conformance/harness/queue.h"

#include <map>
#include <random>

namespace conformance {
namespace {

rowpool_fault report(const Queue& queue, decltype(rowpool_faults_poll) call) {
  queue.device.wait();
  auto fault = sized<rowpool_fault>();
  require_ok(call(queue.faults.get(), &fault));
  return fault;
}

}  // namespace

Buffer make_garbage(const Device& device, size_t size, std::optional<Garbage> kind) {
  thread_local uint32_t buffers_made = 0;
  std::minstd_rand random(++buffers_made);
  if (!kind) kind = static_cast<Garbage>(random() % 3);
  Bytes bytes(size, kind == Garbage::kOnes ? 0xFF : 0);
  const size_t step = kind == Garbage::kSmallCounts ? 4 : 1;
  for (size_t at = 0; kind != Garbage::kOnes && kind != Garbage::kZeros && at < size; at += step) {
    bytes[at] = static_cast<uint8_t>(random());
  }
  return {device, bytes, /*shift=*/16};
}

std::shared_ptr<rowpool_context> make_context(const Device& device) {
  const rowpool_context_options options{sizeof(options), device.backend, device.index,
                                        device.parallel_for, device.pool};
  rowpool_context* context = nullptr;
  require_ok(rowpool_context_create(&options, &context));
  return {context, rowpool_context_destroy};
}

std::shared_ptr<rowpool_faults> make_faults(const rowpool_context* context) {
  rowpool_faults* faults = nullptr;
  require_ok(rowpool_faults_create(context, &faults));
  return {faults, rowpool_faults_destroy};
}

Queue::Queue(const Device& device)
    : device(device),
      stream(device.make_stream()),
      context(make_context(device)),
      faults(make_faults(context.get())) {}

const Queue& Queue::shared(const Device& device) {
  // Never destroyed, since the vendor's runtime may go first at exit.
  static auto& queues = *new std::map<std::pair<rowpool_backend, int32_t>, Queue>;
  return queues.try_emplace({device.backend, device.index}, device).first->second;
}

rowpool_fault Queue::poll_fault() const { return report(*this, rowpool_faults_poll); }
rowpool_fault Queue::take_fault() const { return report(*this, rowpool_faults_take); }

}  // namespace conformance

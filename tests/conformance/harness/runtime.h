#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace conformance {

// What the harness needs of the memory behind a device.
struct Runtime {
  enum class Way { kToDevice, kToHost };

  std::shared_ptr<void> (*allocate)(int device, size_t bytes);
  std::shared_ptr<void> (*allocate_zeros)(int device, size_t bytes);
  // It takes turns with the work on the streams.
  void (*copy)(void* to, const void* from, size_t bytes, Way way);
  std::shared_ptr<void> (*make_stream)(int device);
  void (*wait)(int device);
};

// A build for a card has one of card_gpu.cu and card_bang.cc, which define these.
namespace card {

const Runtime& runtime();
// Host memory that the card can reach. It only allocates and copies.
const Runtime& pinned_runtime();
// Returns what replays the calls on `stream`. They must not throw.
std::function<void()> capture(void* stream, const std::function<void()>& calls);

}  // namespace card
}  // namespace conformance

#pragma once

#include <memory>
#include <optional>

#include "conformance/harness/device.h"
#include "conformance/harness/problem.h"
#include "rowpool/rowpool.h"

// What every call of the C interface needs.
namespace conformance {

template <class T>
const T* pointer_to(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

template <class Struct>
Struct sized() {
  Struct value{};
  value.size = sizeof(Struct);
  return value;
}

std::shared_ptr<rowpool_context> make_context(const Device& device);
std::shared_ptr<rowpool_faults> make_faults(const rowpool_context* context);

// For objects whose C structs point at one another.
struct Pinned {
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  ~Pinned() = default;
};

// A workspace.
Buffer make_garbage(const Device& device, size_t size, std::optional<Garbage> kind = {});

// A context, with a fault record and a stream.
struct Queue : Pinned {
  explicit Queue(const Device& device);

  // One for each device, since a real one is slow to make them. Leave its record empty.
  static const Queue& shared(const Device& device);

  // These wait for the device first.
  [[nodiscard]] rowpool_fault poll_fault() const;
  [[nodiscard]] rowpool_fault take_fault() const;

  Device device;
  std::shared_ptr<void> stream;
  std::shared_ptr<rowpool_context> context;
  std::shared_ptr<rowpool_faults> faults;
};

}  // namespace conformance

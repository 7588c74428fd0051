#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "conformance/harness/numbers.h"
#include "conformance/harness/session.h"
#include "rowpool/rowpool.h"

// The devices under test, and their memory. The harness throws when it cannot go on.
namespace conformance {

struct Runtime;

struct Device {
  rowpool_backend backend;
  int32_t index;
  std::string backend_name;
  rowpool_parallel_for parallel_for = nullptr;
  void* pool = nullptr;

  [[nodiscard]] bool is_cpu() const { return backend == ROWPOOL_BACKEND_CPU; }
  [[nodiscard]] bool is_cuda() const { return backend_name == "cuda"; }
  [[nodiscard]] bool is_bang() const { return backend_name == "bang"; }
  [[nodiscard]] bool is_emulator() const { return backend_name == "emulator"; }
  // Neither the CPU, nor an emulator or a model that runs on it.
  [[nodiscard]] bool is_card() const;
  // About how many threads fill the device, past which a GPU divides its work differently.
  [[nodiscard]] int64_t resident_threads() const { return is_card() ? 280000 : 8200; }

  // A stream that takes turns with the buffers' reads and writes.
  [[nodiscard]] std::shared_ptr<void> make_stream() const;
  void wait() const;
  // Only a card has graphs. Returns what replays the calls on `stream`.
  [[nodiscard]] std::function<void()> capture(void* stream,
                                              const std::function<void()>& calls) const;
};

std::ostream& operator<<(std::ostream& text, const Device& device);

// A rowpool_parallel_for.
void on_five_threads(void* pool, int64_t count, void (*task)(void*, int64_t), void* data);

// Or the session's only one.
std::vector<Device> all_devices();

// Throws rowpool_last_error() unless `status` is ROWPOOL_OK.
void require_ok(rowpool_status status);

// Device memory that ends exactly where it should, so that sanitizers see an overrun.
class Buffer {
 public:
  // Reads as a NaN or a huge number in every floating-point type.
  static constexpr uint8_t kSentinel = 0xFE;

  Buffer() = default;
  // Filled with the sentinel. It starts `shift` bytes past a multiple of 16. Empty, it is NULL.
  Buffer(const Device& device, int64_t bytes, int64_t shift = 0);
  Buffer(const Device& device, const Bytes& contents, int64_t shift = 0);

  // Zeros that cost the host nothing until they are touched.
  static Buffer zero_pages(const Device& device, int64_t bytes);
  // Host memory that the device can reach.
  static Buffer pinned(const Device& device, const Bytes& contents, int64_t shift = 0);

  template <class T = void>
  [[nodiscard]] T* data() const {
    return reinterpret_cast<T*>(data_);
  }
  [[nodiscard]] size_t size() const { return size_; }

  void write(const Bytes& bytes, int64_t at = 0) const;
  [[nodiscard]] Bytes read(int64_t at, int64_t count) const;
  [[nodiscard]] Bytes read() const { return read(0, size_); }

 private:
  Buffer(const Runtime& runtime, int device, const Bytes& contents, int64_t shift);

  const Runtime* runtime_ = nullptr;
  std::shared_ptr<void> owner_;
  uint8_t* data_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace conformance

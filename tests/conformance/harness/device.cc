#include "conformance/harness/device.h"

#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <exception>
#include <stdexcept>
#include <thread>

#include "conformance/harness/runtime.h"

namespace conformance {
namespace {

constexpr Runtime kHost = {
    [](int, size_t bytes) {
      return std::shared_ptr<void>(operator new(bytes), [](void* at) { operator delete(at); });
    },
    [](int, size_t bytes) {
      void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (pages == MAP_FAILED) throw std::bad_alloc();
      madvise(pages, bytes, MADV_HUGEPAGE);  // Fewer page faults when an output is filled.
      return std::shared_ptr<void>(pages, [bytes](void* at) { munmap(at, bytes); });
    },
    [](void* to, const void* from, size_t bytes, Runtime::Way) { std::memcpy(to, from, bytes); },
    [](int) { return std::shared_ptr<void>(); }, [](int) {}};

#ifdef ROWPOOL_TEST_CARD
constexpr bool kIsForACard = true;
#else
constexpr bool kIsForACard = false;
#endif

const Runtime& runtime_of(const Device& device, bool pinned = false) {
  if constexpr (kIsForACard) {
    if (device.is_card()) return pinned ? card::pinned_runtime() : card::runtime();
  }
  return kHost;
}

}  // namespace

bool Device::is_card() const { return kIsForACard && !is_cpu(); }

std::function<void()> Device::capture(void* stream, const std::function<void()>& calls) const {
  if (!is_card()) throw std::logic_error(backend_name + " has no graphs");
  std::function<void()> replay;
  if constexpr (kIsForACard) {
    // The capture must end, and the calls' own failure says more than that of the capture.
    std::exception_ptr failure;
    wait();
    try {
      replay = card::capture(stream, [&] {
        try {
          calls();
        } catch (...) {
          failure = std::current_exception();
        }
      });
    } catch (...) {
      if (!failure) throw;
    }
    if (failure) std::rethrow_exception(failure);
  }
  return replay;
}

std::shared_ptr<void> Device::make_stream() const { return runtime_of(*this).make_stream(index); }

void Device::wait() const { runtime_of(*this).wait(index); }

std::ostream& operator<<(std::ostream& text, const Device& device) {
  return text << device.backend_name << device.index;
}

void on_five_threads(void* /*pool*/, int64_t count, void (*task)(void*, int64_t), void* data) {
  constexpr int kThreads = 5;
  std::atomic<int> started{0};
  std::vector<std::thread> threads(kThreads);
  for (int first = 0; first < kThreads; ++first) {
    threads[first] = std::thread([&, first] {
      // Else the first thread may finish the job before the second has begun.
      for (++started; started < kThreads;) std::this_thread::yield();
      for (int64_t index = first; index < count; index += kThreads) task(data, index);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

std::vector<Device> all_devices() {
  std::vector<Device> devices;
  for (const rowpool_backend backend : {ROWPOOL_BACKEND_CPU, ROWPOOL_BACKEND_GPU}) {
    rowpool_backend_info info{sizeof(info), nullptr, nullptr, 0, 0};
    const rowpool_status status = rowpool_backend_query(backend, &info);
    if (status == ROWPOOL_UNSUPPORTED) continue;
    require_ok(status);
    for (int32_t index = 0; index < info.num_devices; ++index) {
      const std::string& only = session().only_device;
      if (!only.empty() && only != info.name + std::to_string(index)) continue;
      devices.push_back({backend, index, info.name});
#ifdef ROWPOOL_TEST_WITHOUT_OPENMP
      devices.back().parallel_for = on_five_threads;
#endif
    }
  }
  return devices;
}

void require_ok(rowpool_status status) {
  if (noted(status) != ROWPOOL_OK) throw std::runtime_error(rowpool_last_error());
}

Buffer::Buffer(const Device& device, int64_t bytes, int64_t shift)
    : Buffer(device, Bytes(bytes, kSentinel), shift) {}

Buffer::Buffer(const Device& device, const Bytes& contents, int64_t shift)
    : Buffer(runtime_of(device), device.index, contents, shift) {}

Buffer Buffer::pinned(const Device& device, const Bytes& contents, int64_t shift) {
  return {runtime_of(device, /*pinned=*/true), device.index, contents, shift};
}

Buffer::Buffer(const Runtime& runtime, int device, const Bytes& contents, int64_t shift)
    : runtime_(&runtime), size_(static_cast<int64_t>(contents.size())) {
  if (contents.empty()) return;
  owner_ = runtime_->allocate(device, shift + size_);
  data_ = static_cast<uint8_t*>(owner_.get()) + shift;
  write(contents);
}

Buffer Buffer::zero_pages(const Device& device, int64_t bytes) {
  Buffer buffer(device, 0);
  if (bytes == 0) return buffer;
  buffer.owner_ = buffer.runtime_->allocate_zeros(device.index, bytes);
  buffer.data_ = static_cast<uint8_t*>(buffer.owner_.get());
  buffer.size_ = bytes;
  return buffer;
}

void Buffer::write(const Bytes& bytes, int64_t at) const {
  if (bytes.empty()) return;
  if (at + bytes.size() > size()) throw std::out_of_range("a write past a buffer's end");
  runtime_->copy(data_ + at, bytes.data(), bytes.size(), Runtime::Way::kToDevice);
}

Bytes Buffer::read(int64_t at, int64_t count) const {
  if (count == 0) return {};
  if (at + count > size_) throw std::out_of_range("a read past a buffer's end");
  Bytes bytes(count);
  runtime_->copy(bytes.data(), data_ + at, count, Runtime::Way::kToHost);
  return bytes;
}

}  // namespace conformance

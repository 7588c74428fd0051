#include "conformance/harness/device.h"

#include <sys/mman.h>

#include <cstring>
#include <stdexcept>

#ifdef ROWPOOL_TEST_CUDA
#include <cuda_runtime_api.h>
#endif

namespace conformance {

// What the harness needs of the memory behind a device.
struct Runtime {
  std::shared_ptr<void> (*allocate)(int device, size_t bytes);
  std::shared_ptr<void> (*allocate_zeros)(int device, size_t bytes);
  void (*copy)(void* to, const void* from, size_t bytes);
  std::shared_ptr<void> (*make_stream)(int device);
  void (*wait)(int device);
};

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
    [](void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); },
    [](int) { return std::shared_ptr<void>(); }, [](int) {}};

#ifdef ROWPOOL_TEST_CUDA
void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

std::shared_ptr<void> allocate_on_cuda(int device, size_t bytes) {
  void* memory = nullptr;
  check(cudaSetDevice(device));
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

constexpr Runtime kCuda = {allocate_on_cuda,
                           [](int device, size_t bytes) {
                             std::shared_ptr<void> memory = allocate_on_cuda(device, bytes);
                             check(cudaMemset(memory.get(), 0, bytes));
                             return memory;
                           },
                           [](void* to, const void* from, size_t bytes) {
                             check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
                           },
                           [](int device) {
                             cudaStream_t stream = nullptr;
                             check(cudaSetDevice(device));
                             check(cudaStreamCreate(&stream));
                             return std::shared_ptr<void>(stream, cudaStreamDestroy);
                           },
                           [](int device) {
                             check(cudaSetDevice(device));
                             check(cudaDeviceSynchronize());
                           }};

constexpr Runtime kPinnedForCuda = {[](int device, size_t bytes) {
                                      void* memory = nullptr;
                                      check(cudaSetDevice(device));
                                      check(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault));
                                      return std::shared_ptr<void>(memory, cudaFreeHost);
                                    },
                                    nullptr,
                                    [](void* to, const void* from, size_t bytes) {
                                      check(cudaDeviceSynchronize());
                                      std::memcpy(to, from, bytes);
                                    },
                                    nullptr, nullptr};
#endif

// An emulator, or a model of a card.
bool runs_on_the_host(const Device& device) {
  rowpool_backend_info info{sizeof(info), nullptr, nullptr, 0, 0};
  require_ok(rowpool_backend_query(device.backend, &info));
  return std::strcmp(info.targets, "host") == 0;
}

const Runtime& runtime_of(const Device& device) {
  if (device.is_cpu() || device.is_emulator()) return kHost;
#ifdef ROWPOOL_TEST_CUDA
  if (device.is_cuda()) return kCuda;
#endif
  if (runs_on_the_host(device)) return kHost;
  throw std::runtime_error("the tests cannot allocate on " + device.backend_name + " devices");
}

const Runtime& pinned_runtime_of(const Device& device) {
#ifdef ROWPOOL_TEST_CUDA
  if (device.is_cuda()) return kPinnedForCuda;
#endif
  return runtime_of(device);
}

}  // namespace

std::shared_ptr<void> Device::make_stream() const { return runtime_of(*this).make_stream(index); }

void Device::wait() const { runtime_of(*this).wait(index); }

std::ostream& operator<<(std::ostream& text, const Device& device) {
  return text << device.backend_name << device.index;
}

std::vector<Device> all_devices() {
  std::vector<Device> devices;
  for (const rowpool_backend backend : {ROWPOOL_BACKEND_CPU, ROWPOOL_BACKEND_GPU}) {
    rowpool_backend_info info{sizeof(info), nullptr, nullptr, 0, 0};
    const rowpool_status status = rowpool_backend_query(backend, &info);
    if (status == ROWPOOL_UNSUPPORTED) continue;
    require_ok(status);
    for (int32_t index = 0; index < info.num_devices; ++index) {
      devices.push_back({backend, index, info.name});
    }
  }
  return devices;
}

void require_ok(rowpool_status status) {
  if (status != ROWPOOL_OK) throw std::runtime_error(rowpool_last_error());
}

Buffer::Buffer(const Device& device, int64_t bytes, int64_t shift)
    : Buffer(device, Bytes(bytes, kSentinel), shift) {}

Buffer::Buffer(const Device& device, const Bytes& contents, int64_t shift)
    : Buffer(runtime_of(device), device.index, contents, shift) {}

Buffer Buffer::pinned(const Device& device, const Bytes& contents, int64_t shift) {
  return {pinned_runtime_of(device), device.index, contents, shift};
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
  runtime_->copy(data_ + at, bytes.data(), bytes.size());
}

Bytes Buffer::read(int64_t at, int64_t count) const {
  if (count == 0) return {};
  if (at + count > size_) throw std::out_of_range("a read past a buffer's end");
  Bytes bytes(count);
  runtime_->copy(bytes.data(), data_ + at, count);
  return bytes;
}

}  // namespace conformance

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/log.h"
#include "gpu/vendor/vendor.h"

// The vendor's host runtime, with ownership and errors in our terms.
namespace rowpool::gpu {

void check(RuntimeStatus status, const char* action);

// Makes a device current for a scope.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int device_;
  int previous_ = 0;
};

struct Release {
  bool mapped;
  void operator()(void* memory) const;
};

template <class T>
using Owned = std::unique_ptr<T, Release>;

// Allocates and copies apart from the caller's streams. So it waits for none of the caller's
// work, and can be used while a graph is being captured without becoming part of it.
class SideChannel {
 public:
  explicit SideChannel(int device);
  ~SideChannel();
  SideChannel(const SideChannel&) = delete;
  SideChannel& operator=(const SideChannel&) = delete;

  // Either direction. Returns when the bytes have arrived.
  void copy(void* to, const void* from, size_t bytes) const;

  template <class T>
  [[nodiscard]] Owned<T> upload(const std::vector<T>& values) const {
    const size_t bytes = values.size() * sizeof(T);
    Owned<T> memory(static_cast<T*>(allocate(bytes, /*mapped=*/false)), Release{false});
    copy(memory.get(), values.data(), bytes);
    return memory;
  }

  // A zeroed T in host memory that kernels can write.
  template <class T>
  [[nodiscard]] Owned<T> make_mapped() const {
    return Owned<T>(new (allocate(sizeof(T), /*mapped=*/true)) T{}, Release{true});
  }

 private:
  [[nodiscard]] void* allocate(size_t bytes, bool mapped) const;

  int device_;
  Stream stream_{};
};

void fill_with_zeros(void* memory, size_t bytes, Stream stream);

// Refuses memory that kernels cannot reach at this address. Null passes.
void check_pinned(const char* name, void* memory, size_t bytes);

struct Launch {
  const char* name;
  int64_t blocks;
  int threads;
  bool early = false;  // See launch_kernel.
};

template <class Args>
void launch(void (*kernel)(Args), const Launch& settings, Stream stream, const Args& args) {
  if (settings.blocks == 0) return;
  log_line(kVendorName, ' ', settings.name, ": ", settings.blocks, " blocks of ", settings.threads);
  if (settings.blocks > smaller<int64_t>(INT32_MAX, kVendor.most_grid_threads / settings.threads)) {
    fail(ROWPOOL_UNSUPPORTED, settings.name, " needs ", settings.blocks,
         " blocks; split the batch");
  }
  check(launch_kernel(kernel, static_cast<uint32_t>(settings.blocks), settings.threads,
                      settings.early, stream, args),
        settings.name);
}

}  // namespace rowpool::gpu

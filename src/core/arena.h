#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arithmetic.h"

namespace rowpool {

// Lays arrays out one after another in a caller's buffer. Without a buffer it only measures, so
// one function gives both a layout and its size.
class Arena {
 public:
  Arena() = default;
  // The same layout serves a plan's writer and its readers, so constness is left to them.
  explicit Arena(const void* buffer) : base_(static_cast<std::byte*>(const_cast<void*>(buffer))) {}

  template <class T>
  T* take(int64_t count) {
    const size_t start = used_;
    used_ += round_up(static_cast<size_t>(count) * sizeof(T), kCacheLine);
    return base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + start);
  }

  [[nodiscard]] size_t used() const { return used_; }

 private:
  static constexpr size_t kCacheLine = 128;

  std::byte* base_ = nullptr;
  size_t used_ = 0;
};

// The bytes that Layout(arena, args...) takes.
template <class Layout, class... Args>
size_t bytes_of(const Args&... args) {
  Arena arena;
  [[maybe_unused]] const Layout layout(arena, args...);
  return arena.used();
}

}  // namespace rowpool

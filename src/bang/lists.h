#pragma once

#include <cstddef>
#include <cstdint>

#include "bang/sdk.h"

// Scalar code reads and writes lists in GDRAM through these, a few kilobytes at a time.
namespace rowpool::bang {

constexpr int kListBytes = 2048;

// Fast for indices that mostly rise.
class ByteWindow {
 public:
  ROWPOOL_CORE ByteWindow(const void* list, int64_t count, int64_t bytes_each, int64_t stride)
      : list_(static_cast<const std::byte*>(list)),
        count_(count),
        bytes_each_(bytes_each),
        stride_(stride) {}

  // Valid until the next call.
  ROWPOOL_CORE const std::byte* at(int64_t index) {
    if (index < first_ || index >= end_) {
      first_ = index;
      end_ = smaller(count_, index + (kListBytes / bytes_each_));
      load(items_, list_ + (index * stride_), {bytes_each_, end_ - first_, bytes_each_, stride_});
    }
    return items_ + ((index - first_) * bytes_each_);
  }

 private:
  alignas(int64_t) std::byte items_[kListBytes];
  const std::byte* list_;
  int64_t count_;
  int64_t bytes_each_;
  int64_t stride_;
  int64_t first_ = 0;
  int64_t end_ = 0;
};

template <class T>
class ListReader {
 public:
  ROWPOOL_CORE ListReader(const T* list, int64_t count)
      : window_(list, count, sizeof(T), sizeof(T)) {}

  ROWPOOL_CORE T operator[](int64_t index) {
    return *reinterpret_cast<const T*>(window_.at(index));
  }

 private:
  ByteWindow window_;
};

// Without data, each index is its own value.
class IndexReader {
 public:
  ROWPOOL_CORE IndexReader(IndexArray list, int64_t count, int64_t stride = 1)
      : window_(list.data, count, list.bytes_each(), stride * list.bytes_each()), list_(list) {}

  ROWPOOL_CORE int64_t operator[](int64_t index) {
    if (list_.data == nullptr) return index;
    return IndexArray{window_.at(index), list_.is_64_bit}[0];
  }

 private:
  ByteWindow window_;
  IndexArray list_;
};

template <class T>
class ListWriter {
 public:
  // Sets list[index] = make(index) for the indices from `begin` to `end`, in order.
  template <class Maker>
  ROWPOOL_CORE void write(T* list, int64_t begin, int64_t end, const Maker& make) {
    for (int64_t first = begin; first < end; first += kCount) {
      const int64_t count = smaller(end - first, kCount);
      for (int64_t at = 0; at < count; ++at) items_[at] = make(first + at);
      store(list + first, items_, {count * int64_t{sizeof(T)}});
    }
  }

 private:
  static constexpr int64_t kCount = kListBytes / sizeof(T);

  T items_[kCount];
};

}  // namespace rowpool::bang

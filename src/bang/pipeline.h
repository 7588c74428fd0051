#pragma once

#include <cstddef>
#include <cstdint>

#include "bang/sdk.h"

// How work is shared among the cores, and how it flows through one.
namespace rowpool::bang {

struct Range {
  int64_t begin;
  int64_t end;
};

ROWPOOL_CORE inline int64_t share_start(int64_t count, int core) {
  return (count / core_count() * core) + smaller<int64_t>(count % core_count(), core);
}

// This core's part of `count` items.
ROWPOOL_CORE inline Range my_share(int64_t count) {
  return {share_start(count, core_index()), share_start(count, core_index() + 1)};
}

// The size of the pieces to cut each of `lines` lines into, so that my_share() of the pieces leaves
// the cores idle for at most an eighth of the time. It is cut no finer than `least`.
ROWPOOL_CORE inline int even_piece(int64_t length, int64_t lines, int most, int least = 1) {
  for (auto pieces = ceil_div<int64_t>(length, most);; ++pieces) {
    const int64_t size = ceil_div(length, pieces);
    if (size <= least) return static_cast<int>(smaller<int64_t>(length, least));
    const int64_t busiest = ceil_div<int64_t>(ceil_div(length, size) * lines, core_count()) * size;
    if (7 * busiest * core_count() <= 8 * length * lines) return static_cast<int>(size);
  }
}

// Three tiles take turns: while the worker computes on one, the next is loaded and the last stored.
// Its load_tile() and store_tile() only start their copies.
template <class Tile>
class Pipeline {
 public:
  // The tile to describe before push().
  ROWPOOL_CORE Tile& next() { return tiles_[next_]; }
  ROWPOOL_CORE Tile& tile(int index) { return tiles_[index]; }

  template <class Worker>
  ROWPOOL_CORE void push(Worker& worker) {
    worker.load_tile(next());
    finish_loaded(worker);
    has_loaded_ = true;
    next_ = (next_ + 1) % kTiles;
  }

  template <class Worker>
  ROWPOOL_CORE void drain(Worker& worker) {
    finish_loaded(worker);
    has_loaded_ = false;
    wait_for_all();
  }

  static constexpr int kTiles = 3;

 private:
  template <class Worker>
  ROWPOOL_CORE void finish_loaded(Worker& worker) {
    Tile& loaded = tiles_[(next_ + kTiles - 1) % kTiles];
    if (has_loaded_) worker.compute_tile(loaded);
    wait_for_all();
    if (has_loaded_) worker.store_tile(loaded);
  }

  Tile tiles_[kTiles];
  int next_ = 0;
  bool has_loaded_ = false;
};

ROWPOOL_CORE inline uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

// Rows in NRAM, `pitch` bytes apart, each with its own place in GDRAM. A row whose place is null is
// not stored, and loads as garbage.
template <int kBytes, int kRows>
struct ScatteredRows {
  alignas(kVectorAlignment) std::byte data[kBytes];
  alignas(kGatherAlignment) uint32_t offsets[kRows];
  uintptr_t places[kRows];

  ROWPOOL_CORE void place(int row, const void* in_gdram) { places[row] = address_of(in_gdram); }

  // One gather if the rows lie within its reach, and else a copy for each.
  ROWPOOL_CORE void start_loading(int count, int bytes, int pitch) {
    uintptr_t lowest = UINTPTR_MAX;
    uintptr_t highest = 0;
    for (int row = 0; row < count; ++row) {
      if (places[row] != 0) lowest = smaller(lowest, places[row]);
      highest = larger(highest, places[row]);
    }
    if (highest == 0) return;
    const uintptr_t base = lowest / kGatherAlignment * kGatherAlignment;
    if (highest - base + bytes <= uintptr_t{kGatherReach}) {
      for (int row = 0; row < count; ++row) {
        offsets[row] = static_cast<uint32_t>(larger(places[row], lowest) - base);
      }
      start_gather(data, reinterpret_cast<void*>(base), offsets, {bytes, count, pitch});
      return;
    }
    for (int row = 0; row < count; ++row) {
      if (places[row] != 0) start_load(at(row, pitch), place_of(row), {bytes});
    }
  }

  // Evenly spaced rows share a copy.
  ROWPOOL_CORE void start_storing(int count, int bytes, int pitch) {
    for (int first = 0, end = 1; first < count; first = end++) {
      if (places[first] == 0) continue;
      const auto step = [&](int row) {
        return static_cast<int64_t>(places[row] - places[row - 1]);
      };
      const int64_t stride = end < count ? step(end) : 0;
      while (stride >= bytes && end < count && step(end) == stride) ++end;
      start_store(place_of(first), at(first, pitch), {bytes, end - first, stride, pitch});
    }
  }

  ROWPOOL_CORE std::byte* at(int row, int pitch) { return data + (int64_t{row} * pitch); }
  [[nodiscard]] ROWPOOL_CORE void* place_of(int row) const {
    return reinterpret_cast<void*>(places[row]);
  }
};

// A source of zeros for copies.
class Zeros {
 public:
  ROWPOOL_CORE Zeros() {
    fill(zeros_, 0, kCount);
    wait_for_vectors();
  }

  ROWPOOL_CORE void start_storing(std::byte* in_gdram, int64_t bytes) const {
    for (int64_t done = 0; done < bytes; done += kBytes) {
      start_store(in_gdram + done, zeros_, {smaller(bytes - done, kBytes)});
    }
  }

  ROWPOOL_CORE void clear(void* in_nram, int64_t bytes) const {
    for (int64_t done = 0; done < bytes; done += kBytes) {
      move(static_cast<std::byte*>(in_nram) + done, zeros_, {smaller(bytes - done, kBytes)});
    }
  }

 private:
  static constexpr int kCount = 1024;
  static constexpr int64_t kBytes = kCount * sizeof(float);

  alignas(kVectorAlignment) float zeros_[kCount];
};

}  // namespace rowpool::bang

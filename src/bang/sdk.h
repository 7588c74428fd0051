#pragma once

#include <bang.h>
#include <cnrt.h>

#include <cstddef>
#include <cstdint>

#include "bang/settings.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "core/log.h"
#include "core/types.h"

// Every intrinsic and runtime call that the back end uses. The two SDK headers are Cambricon's, or
// those of tests/bang_model.

// Marks a function that runs on a core.
#define ROWPOOL_CORE __mlu_func__

namespace rowpool::bang {

// ---- Copies. Those named start_ are complete only after wait_for_all(). ----

// `count` runs of `bytes`.
struct Runs {
  int64_t bytes;
  int64_t count = 1;
  int64_t to_stride = 0;
  int64_t from_stride = 0;
};

template <mluMemcpyDirection_t kDirection, bool kWaits>
ROWPOOL_CORE inline void copy_runs(void* destination, const void* source, Runs runs) {
  constexpr int64_t kMostSegments = 65536;
  if (runs.to_stride == runs.bytes && runs.from_stride == runs.bytes) {
    runs = {runs.bytes * runs.count};
  }
  if (runs.bytes == 0) return;
  const auto bytes = static_cast<uint32_t>(runs.bytes);
  const bool strides_fit = larger(runs.to_stride, runs.from_stride) <= INT32_MAX;
  const int64_t step = strides_fit ? kMostSegments : 1;
  for (int64_t first = 0; first < runs.count; first += step) {
    std::byte* to = static_cast<std::byte*>(destination) + (first * runs.to_stride);
    const std::byte* from = static_cast<const std::byte*>(source) + (first * runs.from_stride);
    const auto last = static_cast<int>(smaller(step, runs.count - first) - 1);
    const auto to_stride = static_cast<int>(runs.to_stride);
    const auto from_stride = static_cast<int>(runs.from_stride);
    if (last == 0) {
      kWaits ? __memcpy(to, from, bytes, kDirection) : __memcpy_async(to, from, bytes, kDirection);
    } else {
      kWaits ? __memcpy(to, from, bytes, kDirection, to_stride, from_stride, last)
             : __memcpy_async(to, from, bytes, kDirection, to_stride, from_stride, last);
    }
  }
}

ROWPOOL_CORE inline void load(void* to, const void* from, const Runs& runs) {
  copy_runs<GDRAM2NRAM, true>(to, from, runs);
}
ROWPOOL_CORE inline void store(void* to, const void* from, const Runs& runs) {
  copy_runs<NRAM2GDRAM, true>(to, from, runs);
}
ROWPOOL_CORE inline void move(void* to, const void* from, const Runs& runs) {
  copy_runs<NRAM2NRAM, true>(to, from, runs);
}
ROWPOOL_CORE inline void start_load(void* to, const void* from, const Runs& runs) {
  copy_runs<GDRAM2NRAM, false>(to, from, runs);
}
ROWPOOL_CORE inline void start_store(void* to, const void* from, const Runs& runs) {
  copy_runs<NRAM2GDRAM, false>(to, from, runs);
}

// Of a gather's three addresses.
constexpr int kGatherAlignment = 64;
// The bytes from its base that a gather can read. Its 32-bit offsets may be signed.
constexpr int64_t kGatherReach = int64_t{1} << 31;

ROWPOOL_CORE inline void start_gather(void* to, const void* base, const uint32_t* offsets,
                                      const Runs& runs) {
  __gather_async(to, base, offsets, static_cast<uint32_t>(runs.bytes), GDRAM2NRAM,
                 static_cast<int>(runs.to_stride), static_cast<int>(runs.count));
}

ROWPOOL_CORE inline void wait_for_all() { __sync(); }
ROWPOOL_CORE inline void wait_for_vectors() { __sync_compute(); }

// `old` is in NRAM, and gets the counter's earlier value.
ROWPOOL_CORE inline void add_atomically(uint32_t* counter, uint32_t value, uint32_t* old) {
  __bang_atomic_add(old, counter, value, 1);
}

// ---- Vectors in NRAM. A call may use the lanes that pad its count. ----

constexpr int kVectorAlignment = 128;
constexpr int kLanes = 64;

ROWPOOL_HOST_DEVICE constexpr int padded(int count) { return round_up(count, kLanes); }

ROWPOOL_CORE inline void fill(float* to, float value, int count) {
  __bang_write_value(to, padded(count), value);
}
ROWPOOL_CORE inline void add(float* to, const float* a, const float* b, int count) {
  __bang_add(to, a, b, padded(count));
}
ROWPOOL_CORE inline void add(float* to, const float* a, float b, int count) {
  __bang_add_scalar(to, a, b, padded(count));
}
ROWPOOL_CORE inline void add(uint32_t* to, const uint32_t* a, int32_t b, int count) {
  __bang_add_scalar(reinterpret_cast<int32_t*>(to), reinterpret_cast<const int32_t*>(a), b,
                    padded(count));
}
ROWPOOL_CORE inline void multiply(float* to, const float* a, const float* b, int count) {
  __bang_mul(to, a, b, padded(count));
}
ROWPOOL_CORE inline void multiply(float* to, const float* a, float b, int count) {
  __bang_mul_scalar(to, a, b, padded(count));
}
ROWPOOL_CORE inline void divide(float* to, const float* a, const float* b, int count) {
  __bang_div(to, a, b, padded(count));
}

// Multiplies each of `count` padded rows by the same factors.
ROWPOOL_CORE inline void multiply_rows(float* rows, const float* factors, int count, int width) {
  __bang_cycle_mul(rows, rows, factors, count * padded(width), padded(width));
}

// It zeroes the padding.
ROWPOOL_CORE inline float sum_of(float* values, int count) {
  for (int lane = count; lane < padded(count); ++lane) values[lane] = 0;
  return __bang_sum(values, padded(count));
}

ROWPOOL_CORE inline void widen_signed_bytes(float* to, const std::byte* from, int count) {
  __bang_int82float(to, reinterpret_cast<const int8_t*>(from), padded(count), 0);
}

// The elements as float32: where they are if they are that already, and else in `spare`.
ROWPOOL_CORE inline float* widen(std::byte* elements, FloatType type, int count, float* spare) {
  if (type == FloatType::kFloat32) return reinterpret_cast<float*>(elements);
  if (type == FloatType::kFloat16) {
    __bang_half2float(spare, reinterpret_cast<half*>(elements), padded(count));
  } else {
    __bang_bfloat162float(spare, reinterpret_cast<bfloat16_t*>(elements), padded(count));
  }
  return spare;
}

// Rounds to nearest. `from` may be what widen() made of `to`.
ROWPOOL_CORE inline void narrow(std::byte* to, FloatType type, const float* from, int count) {
  if (type == FloatType::kFloat16) {
    __bang_float2half_rn(reinterpret_cast<half*>(to), from, padded(count));
  } else if (type == FloatType::kBFloat16) {
    __bang_float2bfloat16_rn(reinterpret_cast<bfloat16_t*>(to), from, padded(count));
  } else if (reinterpret_cast<float*>(to) != from) {
    move(to, from, {count * int64_t{sizeof(float)}});
  }
}

// ---- Kernels ----

ROWPOOL_CORE inline int core_index() { return taskId; }
ROWPOOL_CORE inline int core_count() { return taskDim; }

// Device code cannot share a variable between files, so each has its own.
[[maybe_unused]] static __nram__
    __attribute__((aligned(kVectorAlignment))) std::byte nram[kNramBytes];

// A kernel is a class that is made in each core's NRAM, so its members are its buffers.
template <class Kernel>
struct InNram : Kernel {
  using Kernel::Kernel;
  ROWPOOL_CORE static void* operator new(size_t /*bytes*/, std::byte* place) { return place; }
  ROWPOOL_CORE static void operator delete(void* /*memory*/, std::byte* /*place*/) {}
};

template <class Kernel, class Args>
static __mlu_global__ void run_kernel(const Args args) {
  static_assert(sizeof(Kernel) <= kNramBytes, "the kernel's buffers overflow NRAM");
  if (__is_mpu()) return;
  (new (nram) InNram<Kernel>(args))->run();
}

// ---- The host ----

#ifdef __BANG__
constexpr const char* kCompiledTargets = ROWPOOL_BANG_TARGETS;
#else
constexpr const char* kCompiledTargets = "host";
#endif

inline void check(cnrtRet_t status, const char* action) {
  if (status == cnrtSuccess) return;
  (void)cnrtGetLastError();  // Or the next launch would report it again.
  fail(status == cnrtErrorNoMem ? ROWPOOL_OUT_OF_MEMORY : ROWPOOL_DEVICE_ERROR, action, ": ",
       cnrtGetErrorStr(status));
}

inline int count_cards() {
  unsigned count = 0;
  const cnrtRet_t status = cnrtGetDeviceCount(&count);
  if (status == cnrtErrorNoDevice) return 0;
  check(status, "counting the devices");
  return static_cast<int>(count);
}

struct Card {
  int index;
  int clusters = 0;
  int cores_per_cluster = 0;
  int nram_bytes = 0;
  const Tuning* tuning = nullptr;

  explicit Card(int device) : index(device) {
    const char* action = "reading the device";
    check(cnrtDeviceGetAttribute(&clusters, cnrtAttrClusterCount, index), action);
    check(cnrtDeviceGetAttribute(&cores_per_cluster, cnrtAttrMcorePerCluster, index), action);
    check(cnrtDeviceGetAttribute(&nram_bytes, cnrtAttrNramSizePerMcore, index), action);
  }
};

// Makes a card current for a scope.
class CardScope {
 public:
  explicit CardScope(const Card& card) : index_(card.index) {
    check(cnrtGetDevice(&previous_), "reading the current device");
    if (previous_ != index_) check(cnrtSetDevice(index_), "selecting the device");
  }
  ~CardScope() {
    if (previous_ != index_) (void)cnrtSetDevice(previous_);
  }
  CardScope(const CardScope&) = delete;
  CardScope& operator=(const CardScope&) = delete;

 private:
  int index_;
  int previous_ = 0;
};

// A copy of host memory on a card. Its copies wait for no queue.
class CardMemory {
 public:
  CardMemory(const Card& card, const void* contents, size_t bytes) : CardMemory(card) {
    const CardScope scope(card_);
    check(cnrtMalloc(&data_, bytes), "allocating");
    check(cnrtMemcpy(data_, const_cast<void*>(contents), bytes, cnrtMemcpyHostToDev), "copying");
  }
  ~CardMemory() {
    if (data_ != nullptr) (void)cnrtFree(data_);
  }
  CardMemory(const CardMemory&) = delete;
  CardMemory& operator=(const CardMemory&) = delete;

  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data_);
  }

  // `part` lies in this memory.
  template <class T>
  [[nodiscard]] T read(T* part) const {
    const CardScope scope(card_);
    T value{};
    check(cnrtMemcpy(&value, part, sizeof(T), cnrtMemcpyDevToHost), "copying");
    return value;
  }

 private:
  // Once this has run, a failed copy frees the memory.
  explicit CardMemory(const Card& card) : card_(card) {}

  Card card_;
  void* data_ = nullptr;
};

// The caller's queue, for the length of one call. Nothing waits for it.
class Queue {
 public:
  Queue(const Card& card, void* stream)
      : card_(card), scope_(card), queue_(static_cast<cnrtQueue_t>(stream)) {}

  void fill_with_zeros(void* memory, size_t bytes) const {
    if (bytes > 0) check(cnrtMemsetAsync(memory, 0, bytes, queue_), "zeroing");
  }

  // How much of a tile to use for rows of so many columns. The rule is all of it.
  [[nodiscard]] int tile_size(Knob knob, int64_t columns, int whole) const {
    if (card_.tuning == nullptr) return whole;
    const size_t setting = static_cast<size_t>(knob) + (columns > kNarrowColumns ? 1 : 0);
    const int size = card_.tuning->choice_or(setting, whole);
    log_line("bang ", card_.tuning->settings()[setting].name, ": ", size);
    return size;
  }

  // Runs Kernel(args).run() on every core.
  template <class Kernel, class Args>
  void launch(const char* name, const Args& args) const {
    log_line("bang ", name, ": ", card_.clusters * card_.cores_per_cluster, " cores, ",
             sizeof(Kernel), " bytes of NRAM");
    const cnrtDim3_t dim{static_cast<uint32_t>(card_.cores_per_cluster),
                         static_cast<uint32_t>(card_.clusters), 1};
#ifdef __BANG__
    run_kernel<Kernel, Args><<<dim, cnrtFuncTypeUnion1, queue_>>>(args);
#else
    bang_model::launch(dim, cnrtFuncTypeUnion1, queue_, {nram, sizeof(Kernel)},
                       [&] { run_kernel<Kernel, Args>(args); });
#endif
    check(cnrtGetLastError(), name);
  }

 private:
  const Card& card_;
  CardScope scope_;
  cnrtQueue_t queue_;
};

inline void refuse_float64(FloatType type) {
  if (type != FloatType::kFloat64) return;
  fail(ROWPOOL_UNSUPPORTED, "this device has no float64 arithmetic; use float32");
}

}  // namespace rowpool::bang

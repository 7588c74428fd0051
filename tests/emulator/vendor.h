#pragma once

#include <cmath>  // Vendors bring fmaf and its kin unasked.
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "core/quantization.h"
#include "emulator/grid.h"
#include "emulator/runtime.h"
#include "emulator/traits.h"

// The names that src/gpu/vendor/cuda.h documents, for kernels compiled as host code.

#define ROWPOOL_RUNTIME(name) ::rowpool::emulator::name

#define ROWPOOL_DEVICE inline
#define ROWPOOL_KERNEL(threads, resident_blocks)
// One block runs at a time. It finds what the block before it left.
#define ROWPOOL_SHARED(...)                             \
  static __VA_ARGS__;                                   \
  do {                                                  \
    struct Declaration {                                \
      __VA_ARGS__;                                      \
    };                                                  \
    ::rowpool::emulator::declare_shared<Declaration>(); \
  } while (false)
#define ROWPOOL_UNROLL
#define ROWPOOL_NO_UNROLL
#define ROWPOOL_SWITCHES_VENDORS

namespace rowpool::emulator {

template <class Word>
void check_aligned(const char* access, const Word* at) {
  if (reinterpret_cast<uintptr_t>(at) % sizeof(Word) != 0) {
    fail_misaligned(access, at, sizeof(Word));
  }
}

// A declaration counts once in each launch that reaches it.
template <class Declaration>
void declare_shared() {
  static uint64_t counted_in = 0;
  if (std::exchange(counted_in, usage.launch) != usage.launch) claim_shared(sizeof(Declaration));
}

template <class Word>
Word load(const Word* at) {
  check_aligned("load", at);
  if constexpr (std::is_class_v<Word>) check_vector_load(sizeof(Word));
  constexpr int kWidth = ceil_log2(sizeof(Word));
  usage.loaded_bytes[kWidth] += sizeof(Word);
  return *at;
}

template <class To, class From>
To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof(To));
  return to;
}

// Drops the low bits. Ties round to even.
inline uint32_t round_off(uint32_t bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped;
}

inline uint32_t to_float16(float value) {
  const uint32_t sign = (same_bits<uint32_t>(value) >> 16) & 0x8000;
  const float magnitude = std::abs(value);
  if (std::isnan(value)) return 0x7FFF;
  if (magnitude >= 0x1p16F) return sign | 0x7C00;
  // Floats from 0.5 on are spaced like fp16's subnormals, so the addition does the rounding.
  if (magnitude < 0x1p-14F) return sign | (same_bits<uint32_t>(magnitude + 0.5F) & 0x7FF);
  return sign | round_off(same_bits<uint32_t>(magnitude) - (112U << 23), 13);
}

inline uint32_t to_bfloat16(float value) {
  return std::isnan(value) ? 0x7FFF : round_off(same_bits<uint32_t>(value), 16);
}

inline float from_float16(uint16_t bits) {
  const uint32_t field = bits & 0x7FFF;
  const float magnitude =
      field < 0x400 ? static_cast<float>(field) * 0x1p-24F
                    : same_bits<float>((field << 13) + ((field < 0x7C00 ? 112U : 224U) << 23));
  return bits == field ? magnitude : -magnitude;
}

}  // namespace rowpool::emulator

namespace rowpool::gpu {

// ---- Host ----

constexpr const char* kVendorName = "emulator";
inline constexpr const auto& kServedVendors = emulator::kVendors;
const VendorTraits kVendor = emulator::traits();

using Stream = emulator::Stream;
using RuntimeStatus = emulator::Status;
using DeviceProperties = emulator::DeviceProperties;

inline RuntimeStatus allocate_mapped(void** pointer, size_t bytes) {
  return kVendor.has_system_fence ? emulator::Malloc(pointer, bytes) : emulator::ErrorInvalidValue;
}

inline RuntimeStatus free_mapped(void* pointer) { return emulator::Free(pointer); }

inline RuntimeStatus query_early_launch(bool& possible) {
  possible = true;
  return emulator::Success;
}

template <class Args>
RuntimeStatus launch_kernel(void (*kernel)(Args), uint32_t blocks, uint32_t threads, bool early,
                            Stream stream, const Args& args) {
  if (stream != nullptr) ++stream->launches;
  return emulator::Launch(blocks, threads, sizeof(Args), early, [&] { kernel(args); });
}

// ---- Device: where a thread is ----

inline int warp_size() { return emulator::position.grid.warp_size; }
inline int thread_index() { return emulator::position.thread; }
inline int block_index() { return emulator::position.block; }
inline int block_count() { return emulator::position.grid.blocks; }

// ---- Device: collectives. Calls are told apart by their line; a wrapper's calls share one. ----

inline uint32_t shuffle(uint32_t value, int lane, const char* file = __builtin_FILE(),
                        int line = __builtin_LINE()) {
  return emulator::meet(emulator::Stop::kShuffle, value, lane, file, line);
}

inline bool any_in_warp(bool holds, const char* file = __builtin_FILE(),
                        int line = __builtin_LINE()) {
  return emulator::meet(emulator::Stop::kVote, holds ? 1 : 0, 0, file, line) != 0;
}

struct Peers {
  uint32_t before;
  uint32_t count;
};

inline Peers peers_of(uint32_t byte, const char* file = __builtin_FILE(),
                      int line = __builtin_LINE()) {
  const uint32_t packed = emulator::meet(emulator::Stop::kMatch, byte & 0xFF, 0, file, line);
  return {packed & 0xFFFF, packed >> 16};
}

inline void sync_warp(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  any_in_warp(false, file, line);
}

inline int count_in_block(bool holds, const char* file = __builtin_FILE(),
                          int line = __builtin_LINE()) {
  return static_cast<int>(emulator::meet(emulator::Stop::kBarrier, holds ? 1 : 0, 0, file, line));
}

inline void sync_block(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  count_in_block(false, file, line);
}

// ---- Device: ordering. Only a host thread that polls can run beside a kernel's thread. ----

inline uint32_t atomic_add(uint32_t* at, uint32_t value) { return std::exchange(*at, *at + value); }
inline unsigned long long atomic_add(unsigned long long* at, unsigned long long value) {
  return std::exchange(*at, *at + value);
}
inline uint32_t atomic_max(uint32_t* at, uint32_t value) {
  return std::exchange(*at, *at < value ? value : *at);
}
template <class Word>
bool atomic_replace(Word* at, Word expected, Word value) {
  const bool is_found = *at == expected;
  if (is_found) *at = value;
  return is_found;
}
inline void read_memory_anew() {}
inline void fence_device() {}
inline void fence_for_host() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void release_next_kernel() {}
inline void wait_for_previous_kernel() { emulator::position.has_waited = true; }

// ---- Device: memory. UBSan checks the alignment of plain loads and stores. ----

struct alignas(8) Word64 {
  uint32_t x, y;
};

struct alignas(16) Word128 {
  uint32_t x, y, z, w;
};

template <class Word>
Word load_read_only(const Word* at) {
  return emulator::load(at);
}

template <class Word>
Word load_mutable(const Word* at) {
  return emulator::load(at);
}

template <class Word>
void store_streaming(Word* at, Word value) {
  emulator::check_aligned("store", at);
  *at = value;
}

template <class Args>
const Args& indexable(const Args& argument) {
  return argument;  // NOLINT(bugprone-return-const-ref-from-parameter)
}

inline const std::byte* address_of(const void* first, uint32_t index, uint32_t stride) {
  // As an integer, since kernels also form addresses that they then do not use.
  return reinterpret_cast<const std::byte*>(reinterpret_cast<uintptr_t>(first) +
                                            (uint64_t{index} * stride));
}

inline int known_late(int value) { return value; }
inline void prefetch(const void* /*at*/) {}

template <class Scalar>
Scalar reciprocal_root(Scalar value) {
  return 1 / std::sqrt(value);
}

// ---- Device: the parts of a word ----

inline uint32_t with_low_byte(uint32_t word, uint32_t from, int index) {
  return (word & ~0xFFU) | ((from >> (8 * index)) & 0xFF);
}

inline float unpack_float16(uint32_t pair, int half) {
  return emulator::from_float16(static_cast<uint16_t>(pair >> (16 * half)));
}

inline uint32_t pack_float16(float low, float high) {
  return emulator::to_float16(low) | (emulator::to_float16(high) << 16);
}

inline uint32_t pack_bfloat16(float low, float high) {
  return emulator::to_bfloat16(low) | (emulator::to_bfloat16(high) << 16);
}

template <CacheCodes kCodes>
uint32_t pack_float8(float low, float high) {
  return encode_for_cache<kCodes>(low, high);
}

}  // namespace rowpool::gpu

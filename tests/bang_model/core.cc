#include "core.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "bang.h"

namespace bang_model {
namespace {

// The strictest rules of any chip that has been described.
constexpr size_t kVectorAlignment = 128;
constexpr int kVectorElements = 64;
constexpr size_t kGatherAlignment = 64;
constexpr int kMostSegnum = 65535;
constexpr uint64_t kGatherReach = uint64_t{1} << 31;  // Offsets may be signed.

constexpr int kGarbage = 0xFF;  // A NaN in every type.

void require(bool holds, const char* rule) {
  if (!holds) throw BrokenRule(rule);
}

uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

struct Copy {
  std::byte* to;
  const std::byte* from;
  size_t bytes;
  mluMemcpyDirection_t direction;
  int64_t to_stride = 0;
  int64_t from_stride = 0;
  int64_t count = 1;
  const uint32_t* offsets = nullptr;  // Of a gather, in place of from_stride.

  [[nodiscard]] size_t span(int64_t stride) const { return ((count - 1) * stride) + bytes; }

  void run() const {
    if (direction == NRAM2NRAM && bytes == sizeof(float)) {  // Spares the sanitizer's memcpy.
      for (int64_t at = 0; at < count; ++at) {
        std::memcpy(to + (at * to_stride), from + (at * from_stride), sizeof(float));
      }
      return;
    }
    for (int64_t at = 0; at < count; ++at) {
      const int64_t offset = offsets == nullptr ? at * from_stride : offsets[at];
      std::memcpy(to + (at * to_stride), from + offset, bytes);
    }
  }
};

// Which bytes of NRAM the pipes may still be using.
class Core {
 public:
  void begin(const Task& task, Nram nram) {
    forget_copies();
    ++epoch_;
    is_memory_core_ = task.is_memory_core;
    nram_ = nram;
    work_ = {};
    if (!is_memory_core_) std::memset(nram.data, kGarbage, nram.bytes);
  }

  [[nodiscard]] Work end() const {
    require(pending_.empty(), "missing sync: a task ended during a copy");
    return work_;
  }

  [[nodiscard]] bool is_memory_core() const { return is_memory_core_; }

  void copy(const Copy& copy) {
    admit(copy);
    copy.run();
  }

  // The bytes move only at the sync, and the destination holds garbage until then.
  void start(const Copy& copy) {
    admit(copy);
    if (copy.direction != NRAM2GDRAM) {
      claim(copy.to, copy.span(copy.to_stride), kBeingWritten);
      for (int64_t at = 0; at < copy.count; ++at) {
        std::memset(copy.to + (at * copy.to_stride), kGarbage, copy.bytes);
      }
    }
    if (copy.direction != GDRAM2NRAM) claim(copy.from, copy.span(copy.from_stride), kBeingRead);
    if (copy.offsets != nullptr) claim(copy.offsets, copy.count * sizeof(uint32_t), kBeingRead);
    pending_.push_back(copy);
  }

  void sync_compute() { ++epoch_; }

  void sync() {
    sync_compute();
    for (const Copy& copy : pending_) {
      for (int64_t at = 0; copy.offsets != nullptr && at < copy.count; ++at) {
        require(copy.offsets[at] + uint64_t{copy.bytes} <= kGatherReach,
                "a gather reaches past its 32-bit offsets");
      }
    }
    for (const Copy& copy : pending_) copy.run();
    forget_copies();
  }

  template <class T>
  void use_vector(const T* operand, int count, bool is_written) {
    require(count > 0 && count % kVectorElements == 0,
            "a vector's count is not a positive multiple of 64");
    const size_t bytes = count * sizeof(T);
    const size_t first = check_free(operand, bytes, is_written);
    require(address_of(operand) % kVectorAlignment == 0, "a vector is not aligned to 128 bytes");
    std::fill_n(&used_in_[first / kLine], bytes / kLine, epoch_);
    work_.vector_elements += count;
    if (!pending_.empty()) work_.elements_beside_a_copy += count;
  }

  // Returns the offset in NRAM.
  size_t check_free(const void* data, size_t bytes, bool is_written) const {
    require(!is_memory_core_, "the memory core has no NRAM");
    const size_t first = address_of(data) - address_of(nram_.data);
    require(first < nram_.bytes, "an operand is not in NRAM");
    require(bytes <= nram_.bytes - first, "NRAM overflow: an operand runs past its end");
    if (pending_.empty()) return first;
    uint8_t state = 0;
    for (size_t at = first; at < first + bytes; ++at) state |= states_[at];
    require((state & kBeingWritten) == 0, "missing sync: a copy is still writing these bytes");
    require(!is_written || state == 0, "missing sync: a copy is still reading these bytes");
    return first;
  }

  void check_in_gdram(const void* data) const {
    require(address_of(data) - address_of(nram_.data) >= nram_.bytes,
            "a copy's direction names GDRAM, but the address is in NRAM");
  }

 private:
  static constexpr size_t kLine = 64;
  static constexpr uint8_t kBeingRead = 1;
  static constexpr uint8_t kBeingWritten = 2;

  struct Claim {
    size_t first;
    size_t bytes;
  };

  void admit(const Copy& copy) {
    require(copy.bytes > 0, "a copy has no bytes");
    require(copy.count >= 1 && copy.count <= kMostSegnum + (copy.offsets == nullptr ? 1 : 0),
            "a copy's number of segments is out of range");
    require(copy.count == 1 ||
                (copy.to_stride >= static_cast<int64_t>(copy.bytes) && copy.from_stride >= 0),
            "a copy's segments overlap, or run backwards");
    if (copy.direction == NRAM2GDRAM) {
      check_in_gdram(copy.to);
    } else {
      check_free(copy.to, copy.span(copy.to_stride), /*is_written=*/true);
    }
    if (copy.direction != GDRAM2NRAM) {
      check_free(copy.from, copy.span(copy.from_stride), /*is_written=*/false);
    } else {
      check_in_gdram(copy.from);
    }
    if (copy.offsets != nullptr) {
      check_free(copy.offsets, copy.count * sizeof(uint32_t), /*is_written=*/false);
    }
    if (copy.direction != NRAM2NRAM) {
      work_.off_chip_bytes += copy.count * static_cast<int64_t>(copy.bytes);
    }
  }

  void claim(const void* data, size_t bytes, uint8_t state) {
    const size_t first = address_of(data) - address_of(nram_.data);
    for (size_t line = first / kLine; line <= (first + bytes - 1) / kLine; ++line) {
      require(used_in_[line] != epoch_, "missing sync: a vector call may still use these bytes");
    }
    std::memset(&states_[first], state, bytes);
    claims_.push_back({first, bytes});
  }

  void forget_copies() {
    for (const Claim& claim : claims_) std::memset(&states_[claim.first], 0, claim.bytes);
    claims_.clear();
    pending_.clear();
  }

  Nram nram_{};
  Work work_;
  bool is_memory_core_ = false;
  std::vector<Copy> pending_;
  std::vector<Claim> claims_;
  std::array<uint8_t, kUsableNramBytes> states_{};
  // For each line, the stretch between two syncs in which a vector call last used it.
  std::array<uint64_t, kUsableNramBytes / kLine> used_in_{};
  uint64_t epoch_ = 0;
};

Core core;

// to[i] = rule(from[i]...). An operand is the destination itself, or lies apart from it.
template <class To, class Rule, class... From>
void map(To* to, int count, const Rule& rule, const From*... from) {
  (core.use_vector(from, count, /*is_written=*/false), ...);
  core.use_vector(to, count, /*is_written=*/true);
  [[maybe_unused]] const auto is_safe = [&](const auto* operand) {
    return (address_of(operand) == address_of(to) && sizeof(*operand) == sizeof(To)) ||
           address_of(operand + count) <= address_of(to) ||
           address_of(to + count) <= address_of(operand);
  };
  require((is_safe(from) && ...), "a vector call's operands overlap");
  for (int at = 0; at < count; ++at) to[at] = rule(from[at]...);
}

template <class To, class From>
To bits_as(From from) {
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

float widen(half value) {
  const uint32_t magnitude = value.bits & 0x7FFFU;
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  const uint32_t finite = magnitude < 0x400
                              ? bits_as<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F)
                              : (magnitude << 13) + (112U << 23);
  return bits_as<float>(sign | (magnitude < 0x7C00 ? finite : (magnitude << 13) | 0x7F800000));
}

uint32_t shift_to_nearest_even(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

half nearest_half(float value) {
  const float size = std::fabs(value);
  uint32_t bits = std::isnan(value) ? 0x7E00 : 0x7C00;
  if (size < 0x1p-14F) {
    bits = bits_as<uint32_t>((size * 0x1p24F) + 0x1p23F) & 0x7FF;
  } else if (size < 0x1p16F) {
    bits = shift_to_nearest_even(bits_as<uint32_t>(size) - (112U << 23), 13);
  }
  return {static_cast<uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0))};
}

bfloat16_t nearest_bfloat16(float value) {
  const uint32_t bits = shift_to_nearest_even(bits_as<uint32_t>(value), 16);
  return {static_cast<uint16_t>(std::isnan(value) ? 0x7FC0 : bits)};
}

Copy copy_of(void* to, const void* from, uint32_t bytes, mluMemcpyDirection_t direction,
             int to_stride = 0, int from_stride = 0, int segnum = 0) {
  return {static_cast<std::byte*>(to),
          static_cast<const std::byte*>(from),
          bytes,
          direction,
          to_stride,
          from_stride,
          int64_t{segnum} + 1};
}

}  // namespace

Work run_task(const Task& task, Nram nram, const std::function<void()>& kernel) {
  require(nram.bytes <= kUsableNramBytes, "NRAM overflow: the kernel declares more than there is");
  taskId = task.id;
  taskDim = task.count;
  core.begin(task, nram);
  kernel();
  return core.end();
}

}  // namespace bang_model

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
using namespace bang_model;

int taskId = 0;
int taskDim = 0;

bool __is_mpu() { return core.is_memory_core(); }

void __memcpy(void* dst, const void* src, uint32_t size, mluMemcpyDirection_t dir) {
  core.copy(copy_of(dst, src, size, dir));
}

void __memcpy(void* dst, const void* src, uint32_t size, mluMemcpyDirection_t dir, int dst_stride,
              int src_stride, int segnum) {
  core.copy(copy_of(dst, src, size, dir, dst_stride, src_stride, segnum));
}

void __memcpy_async(void* dst, const void* src, uint32_t size, mluMemcpyDirection_t dir) {
  core.start(copy_of(dst, src, size, dir));
}

void __memcpy_async(void* dst, const void* src, uint32_t size, mluMemcpyDirection_t dir,
                    int dst_stride, int src_stride, int segnum) {
  core.start(copy_of(dst, src, size, dir, dst_stride, src_stride, segnum));
}

void __gather_async(void* dst, const void* src, const uint32_t* offsets, uint32_t size,
                    mluMemcpyDirection_t dir, int dst_stride, int count) {
  require(dir == GDRAM2NRAM, "the model gathers only from GDRAM");
  require((address_of(dst) | address_of(src) | address_of(offsets)) % kGatherAlignment == 0,
          "a gather's addresses are not aligned to 64 bytes");
  Copy copy = copy_of(dst, src, size, dir, dst_stride, 0, count - 1);
  copy.offsets = offsets;
  core.start(copy);
}

void __sync() { core.sync(); }
void __sync_compute() { core.sync_compute(); }

void __bang_add(float* dst, const float* a, const float* b, int count) {
  map(dst, count, std::plus<>(), a, b);
}

void __bang_mul(float* dst, const float* a, const float* b, int count) {
  map(dst, count, std::multiplies<>(), a, b);
}

void __bang_div(float* dst, const float* a, const float* b, int count) {
  map(dst, count, std::divides<>(), a, b);
}

void __bang_add_scalar(float* dst, const float* a, float b, int count) {
  map(dst, count, [b](float value) { return value + b; }, a);
}

void __bang_add_scalar(int32_t* dst, const int32_t* a, int32_t b, int count) {
  const auto wrapping = [b](uint32_t value) { return static_cast<int32_t>(value + b); };
  map(dst, count, wrapping, a);
}

void __bang_mul_scalar(float* dst, const float* a, float b, int count) {
  map(dst, count, [b](float value) { return value * b; }, a);
}

void __bang_cycle_mul(float* dst, const float* a, const float* cycle, int count, int cycle_count) {
  require(count > 0 && cycle_count > 0 && count % cycle_count == 0,
          "a vector is not a whole number of cycles");
  for (int at = 0; at < count; at += cycle_count) __bang_mul(dst + at, a + at, cycle, cycle_count);
}

void __bang_write_value(float* dst, int count, float value) {
  map(dst, count, [value] { return value; });
}

float __bang_sum(const float* src, int count) {
  core.use_vector(src, count, /*is_written=*/false);
  std::array<float, kVectorElements> lanes{};
  for (int first = 0; first < count; first += kVectorElements) {
    for (int lane = 0; lane < kVectorElements; ++lane) lanes[lane] += src[first + lane];
  }
  for (int width = kVectorElements / 2; width > 0; width /= 2) {
    for (int lane = 0; lane < width; ++lane) lanes[lane] += lanes[lane + width];
  }
  return lanes[0];
}

void __bang_half2float(float* dst, const half* src, int count) {
  map(dst, count, [](half value) { return widen(value); }, src);
}

void __bang_bfloat162float(float* dst, const bfloat16_t* src, int count) {
  map(dst, count, [](bfloat16_t value) { return bits_as<float>(uint32_t{value.bits} << 16); }, src);
}

void __bang_float2half_rn(half* dst, const float* src, int count) {
  map(dst, count, [](float value) { return nearest_half(value); }, src);
}

void __bang_float2bfloat16_rn(bfloat16_t* dst, const float* src, int count) {
  map(dst, count, [](float value) { return nearest_bfloat16(value); }, src);
}

void __bang_int82float(float* dst, const int8_t* src, int count, int exponent) {
  const float unit = std::ldexp(1.0F, exponent);
  map(dst, count, [unit](int8_t value) { return static_cast<float>(value) * unit; }, src);
}

void __bang_atomic_add(uint32_t* old, uint32_t* counters, uint32_t value, int count) {
  core.check_free(old, count * sizeof(uint32_t), /*is_written=*/true);
  core.check_in_gdram(counters);
  for (int at = 0; at < count; ++at) {
    old[at] = counters[at];
    counters[at] += value;
  }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

#pragma once

#include <cstdint>

#include "core/host_device.h"
#include "rowpool/rowpool.h"

namespace rowpool {

enum class FloatType : uint8_t {
  kFloat32 = ROWPOOL_FLOAT32,
  kFloat16 = ROWPOOL_FLOAT16,
  kBFloat16 = ROWPOOL_BFLOAT16,
  kFloat64 = ROWPOOL_FLOAT64,
};

enum class Pooling : uint8_t {
  kSum = ROWPOOL_POOLING_SUM,
  kMean = ROWPOOL_POOLING_MEAN,
  kNone = ROWPOOL_POOLING_NONE,
  kMax = ROWPOOL_POOLING_MAX,
};

ROWPOOL_HOST_DEVICE constexpr int element_bytes(FloatType type) {
  if (type == FloatType::kFloat64) return 8;
  return type == FloatType::kFloat32 ? 4 : 2;
}

// Of the sums over elements of `type`, and of their per-sample weights.
constexpr int scalar_bytes(FloatType type) { return type == FloatType::kFloat64 ? 8 : 4; }

constexpr const char* name_of(FloatType type) {
  if (type == FloatType::kFloat32) return "float32";
  if (type == FloatType::kFloat64) return "float64";
  return type == FloatType::kFloat16 ? "float16" : "bfloat16";
}

// Ids or offsets of either integer type. The type is a run-time value, to halve the kernels.
struct IndexArray {
  const void* data;
  bool is_64_bit;

  [[nodiscard]] ROWPOOL_HOST_DEVICE int bytes_each() const { return is_64_bit ? 8 : 4; }

  ROWPOOL_HOST_DEVICE int64_t operator[](int64_t position) const {
    return is_64_bit ? static_cast<const int64_t*>(data)[position]
                     : static_cast<const int32_t*>(data)[position];
  }
};

}  // namespace rowpool

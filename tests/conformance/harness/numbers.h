#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "rowpool/rowpool.h"

// The element types, worked out from their definitions.
namespace conformance {

using Values = std::vector<double>;
using Integers = std::vector<int64_t>;
using Bytes = std::vector<uint8_t>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr rowpool_dtype kFloatTypes[] = {ROWPOOL_FLOAT32, ROWPOOL_FLOAT16, ROWPOOL_BFLOAT16};
constexpr rowpool_dtype kEmbeddingTypes[] = {ROWPOOL_FLOAT32, ROWPOOL_FLOAT16, ROWPOOL_BFLOAT16,
                                             ROWPOOL_FLOAT64};
constexpr rowpool_dtype kIndexTypes[] = {ROWPOOL_INT32, ROWPOOL_INT64};
constexpr rowpool_dtype kQuantizedTypes[] = {
    ROWPOOL_FLOAT8,    ROWPOOL_INT8_FRONT, ROWPOOL_INT4_FRONT, ROWPOOL_INT2_FRONT,
    ROWPOOL_INT8_BACK, ROWPOOL_INT4_BACK,  ROWPOOL_INT2_BACK};
constexpr rowpool_dtype kRowTypes[] = {ROWPOOL_FLOAT32,    ROWPOOL_FLOAT16,    ROWPOOL_BFLOAT16,
                                       ROWPOOL_FLOAT8,     ROWPOOL_INT8_FRONT, ROWPOOL_INT4_FRONT,
                                       ROWPOOL_INT2_FRONT, ROWPOOL_INT8_BACK,  ROWPOOL_INT4_BACK,
                                       ROWPOOL_INT2_BACK};

// In this file, the elements of a quantized type are its bytes. rows.h says what they mean.
constexpr bool is_quantized(rowpool_dtype dtype) { return dtype >= ROWPOOL_FLOAT8; }

int64_t bytes_of(rowpool_dtype dtype);
const char* name_of(rowpool_dtype dtype);

// The type in which values of `dtype` are added up and weighted.
inline rowpool_dtype scalar_type_of(rowpool_dtype dtype) {
  return dtype == ROWPOOL_FLOAT64 ? ROWPOOL_FLOAT64 : ROWPOOL_FLOAT32;
}

enum class Toward { kNearest, kBelow, kAbove };

// The value of a floating-point type next to `value`. Ties go to even.
double round_to(rowpool_dtype dtype, double value, Toward direction = Toward::kNearest);

bool all_finite(const Values& values);

Bytes encode(rowpool_dtype dtype, const Values& values);
Bytes encode_integers(rowpool_dtype dtype, const Integers& values);
Values decode(rowpool_dtype dtype, const Bytes& bytes);
Integers decode_integers(rowpool_dtype dtype, const Bytes& bytes);

}  // namespace conformance

#pragma once

#include <cstdint>

// The part of BANG C that the kernels use, under the SDK's own names. core.cc defines it for the
// host. Sizes and strides are in bytes, and the counts of vector calls in elements.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)

#ifndef __BANG__
#define __mlu_global__
#define __mlu_func__
#define __nram__
#endif

struct half {
  uint16_t bits;
};
struct bfloat16_t {
  uint16_t bits;
};

enum mluMemcpyDirection_t : uint8_t { GDRAM2NRAM, NRAM2GDRAM, NRAM2NRAM };

extern int taskId;
extern int taskDim;
bool __is_mpu();

// `segnum` is one less than the number of segments.
void __memcpy(void* dst, const void* src, uint32_t size, mluMemcpyDirection_t dir);
void __memcpy(void* dst, const void* src, uint32_t size, mluMemcpyDirection_t dir, int dst_stride,
              int src_stride, int segnum);
void __memcpy_async(void* dst, const void* src, uint32_t size, mluMemcpyDirection_t dir);
void __memcpy_async(void* dst, const void* src, uint32_t size, mluMemcpyDirection_t dir,
                    int dst_stride, int src_stride, int segnum);
void __gather_async(void* dst, const void* src, const uint32_t* offsets, uint32_t size,
                    mluMemcpyDirection_t dir, int dst_stride, int count);

void __sync();
void __sync_compute();

void __bang_add(float* dst, const float* a, const float* b, int count);
void __bang_mul(float* dst, const float* a, const float* b, int count);
void __bang_div(float* dst, const float* a, const float* b, int count);
void __bang_add_scalar(float* dst, const float* a, float b, int count);
void __bang_add_scalar(int32_t* dst, const int32_t* a, int32_t b, int count);
void __bang_mul_scalar(float* dst, const float* a, float b, int count);
void __bang_cycle_mul(float* dst, const float* a, const float* cycle, int count, int cycle_count);
void __bang_write_value(float* dst, int count, float value);
float __bang_sum(const float* src, int count);

void __bang_half2float(float* dst, const half* src, int count);
void __bang_bfloat162float(float* dst, const bfloat16_t* src, int count);
void __bang_float2half_rn(half* dst, const float* src, int count);
void __bang_float2bfloat16_rn(bfloat16_t* dst, const float* src, int count);
void __bang_int82float(float* dst, const int8_t* src, int count, int exponent);

// `old` is in NRAM, and gets what `counters` held.
void __bang_atomic_add(uint32_t* old, uint32_t* counters, uint32_t value, int count);

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

#pragma once

// BANG C's qualifiers and launch in terms of CUDA's, which clang knows. Both languages keep host
// and device code apart by the same rules.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)

#define mlu_host host
#define mlu_device device
#define __mlu_global__ __attribute__((global))
#define __mlu_func__ __attribute__((device, always_inline))
#define __nram__ __attribute__((device))

// Clang's own declarations of a device's mathematics, which must precede the host's.
#include <__clang_cuda_math_forward_declares.h>
#include <cnrt.h>

#include <cmath>

#pragma clang attribute push(__attribute__((device)), apply_to = any(function, variable(is_global)))
#include <bang.h>

// The scalar mathematics that a core is taken to have.
float copysignf(float, float);
float expm1f(float);
float fabsf(float);
float fmaf(float, float, float);
float fmaxf(float, float);
float fminf(float, float);
float rintf(float);
float sqrtf(float);
#pragma clang attribute pop

// Clang turns <<<>>> into calls of these. They are only linked, never run.
extern "C" {
[[gnu::weak]] int cudaConfigureCall(cnrtDim3_t, cnrtFunctionType_t, cnrtQueue_t) { return 1; }
[[gnu::weak]] int cudaSetupArgument(const void*, size_t, size_t) { return 1; }
[[gnu::weak]] int cudaLaunch(const void*) { return 1; }
}

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

#pragma once

// The instruction sets to compile. Include this before any of Highway's headers.
// Each has vectors of a fixed size, which the kernels keep in arrays.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))

// Follows the parameters of a lambda that handles vectors.
#define ROWPOOL_CPU_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

#pragma once

// The instruction sets to compile. Include this before any of Highway's headers.
// Each has vectors of a fixed size. SVE's still cannot be members or array elements, and GCC gives
// them no operators.
#define HWY_DISABLED_TARGETS                                                              \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_SVE2_128 | HWY_SVE_256 | HWY_NEON_WITHOUT_AES | \
     HWY_EMU128 | HWY_SCALAR))

// Follows the parameters of a lambda that handles vectors.
#define ROWPOOL_CPU_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

# The conformance suite on the CPU's other instruction sets. Its plain run takes the best one.

function(rowpool_test_cpu_target target)
  add_test(NAME conformance.${target}
    COMMAND conformance_test --gtest_brief=1 --gtest_filter=*cpu0:-Large*)
  set_property(TEST conformance.${target} PROPERTY ENVIRONMENT
    ROWPOOL_CPU_TARGET=${target} OMP_WAIT_POLICY=PASSIVE ${ARGN})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  rowpool_test_cpu_target(SSE2)
  rowpool_test_cpu_target(AVX2)
  set_property(TEST conformance.AVX2 PROPERTY SKIP_REGULAR_EXPRESSION "this processor has only")
elseif(CMAKE_CROSSCOMPILING_EMULATOR)
  rowpool_test_cpu_target(NEON_WITHOUT_AES QEMU_CPU=cortex-a72)
  rowpool_test_cpu_target(SVE_256 QEMU_CPU=max,sve256=on)
  rowpool_test_cpu_target(SVE2_128 QEMU_CPU=max,sve128=on)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  rowpool_test_cpu_target(NEON_WITHOUT_AES)
endif()

# Adds the CPU back end.

include(${CMAKE_CURRENT_LIST_DIR}/Highway.cmake)
find_package(OpenMP REQUIRED COMPONENTS CXX)

set(vector_sources
  src/cpu/bag_sums.cc src/cpu/encoders.cc src/cpu/maxima.cc src/cpu/rope.cc src/cpu/row_sums.cc
  src/cpu/rows.cc src/cpu/train.cc src/cpu/unpooled.cc src/cpu/window.cc)
set(cpu_sources ${vector_sources}
  src/cpu/backend.cc src/cpu/bags.cc src/cpu/copy.cc src/cpu/faults.cc src/cpu/forward.cc
  src/cpu/gather.cc src/cpu/gradient.cc src/cpu/partial_sums.cc src/cpu/plan.cc src/cpu/pooling.cc
  src/cpu/quantize.cc src/cpu/renorm.cc src/cpu/repairs.cc src/cpu/results.cc src/cpu/terms.cc
  src/cpu/threads.cc src/cpu/update.cc src/cpu/weight_gradients.cc)
target_sources(rowpool PRIVATE ${cpu_sources})
target_compile_definitions(rowpool PRIVATE ROWPOOL_WITH_CPU)
target_link_libraries(rowpool PRIVATE $<BUILD_INTERFACE:${highway_target}> OpenMP::OpenMP_CXX)
# The source alone decides where a multiply and an add fuse. Without traps, the compiler may turn
# the branches of the shared rounding rule into vector selects, and without errno, it may vectorize
# the optimizers' square roots.
set_property(SOURCE ${cpu_sources} PROPERTY COMPILE_OPTIONS
  -ffp-contract=off -fno-trapping-math -fno-math-errno)
if(ROWPOOL_SANITIZE)
  # Checking the scope and address of every inlined vector temporary takes the compiler minutes.
  # The bounds of each access, and the arithmetic, are still checked.
  set_property(SOURCE ${vector_sources}
    APPEND PROPERTY COMPILE_OPTIONS -O1 -fno-sanitize-address-use-after-scope
    -fno-sanitize=null,alignment,object-size,pointer-overflow,vptr)
endif()

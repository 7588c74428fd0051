# Adds the GPU back end: one set of sources, compiled over one vendor's header.

if(ROWPOOL_GPU STREQUAL "auto")
  # Unlike check_language, this looks again next time, and an nvcc that fails is an error.
  find_program(ROWPOOL_NVCC nvcc)
  if(ROWPOOL_NVCC OR CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX})
    set(ROWPOOL_GPU cuda)
  else()
    message(WARNING "Rowpool: nvcc was not found, so this build is CPU-only.")
    set(ROWPOOL_GPU none)
  endif()
endif()
message(STATUS "Rowpool: GPU back end: ${ROWPOOL_GPU}")
if(ROWPOOL_GPU STREQUAL "none")
  return()
endif()

file(GLOB_RECURSE gpu_sources CONFIGURE_DEPENDS src/gpu/*.cu)
if(ROWPOOL_GPU_TRAINING)
  list(FILTER gpu_sources EXCLUDE REGEX "/without_training\\.cu$")
else()
  list(FILTER gpu_sources EXCLUDE REGEX "/(backward|gradient|weight_gradients)\\.cu$")
endif()
file(GLOB tuning_sources CONFIGURE_DEPENDS src/gpu/tuning/*.cc)
target_sources(rowpool PRIVATE ${gpu_sources} ${tuning_sources})
target_compile_definitions(rowpool PRIVATE ROWPOOL_WITH_GPU)

# Each branch sets gpu_targets, and vendor_header without its ending.
if(ROWPOOL_GPU STREQUAL "cuda")
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  enable_language(CUDA)
  # The target is older than the language, so it lacks the settings that came with that.
  set_target_properties(rowpool PROPERTIES
    CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}" CUDA_STANDARD 17
    CUDA_COMPILER_LAUNCHER "${CMAKE_CUDA_COMPILER_LAUNCHER}"
    CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
  if(ROWPOOL_STATIC) # CMake adds the runtime only where the CUDA language is enabled.
    find_package(CUDAToolkit REQUIRED)
    target_link_libraries(rowpool INTERFACE $<LINK_ONLY:CUDA::cudart_static>)
  endif()
  include(${CMAKE_CURRENT_LIST_DIR}/CudaTargets.cmake)
  rowpool_name_cuda_targets(gpu_targets "${CMAKE_CUDA_ARCHITECTURES}")
  set(vendor_header gpu/vendor/cuda)
  set(gpu_qualifiers "__host__ __device__")
elseif(ROWPOOL_GPU STREQUAL "hip")
  enable_language(HIP)
  set_source_files_properties(${gpu_sources} PROPERTIES LANGUAGE HIP)
  set_target_properties(rowpool PROPERTIES
    HIP_ARCHITECTURES "${CMAKE_HIP_ARCHITECTURES}" HIP_STANDARD 17 HIP_VISIBILITY_PRESET hidden
    HIP_COMPILER_LAUNCHER "${CMAKE_HIP_COMPILER_LAUNCHER}")
  set(gpu_targets ${CMAKE_HIP_ARCHITECTURES})
  set(vendor_header gpu/vendor/hip)
  set(gpu_qualifiers "__attribute__((host, device))")
elseif(ROWPOOL_GPU STREQUAL "emulator")
  set_source_files_properties(${gpu_sources} PROPERTIES LANGUAGE CXX)
  add_subdirectory(tests/emulator)
  target_link_libraries(rowpool PRIVATE rowpool_emulator)
  set(gpu_targets host)
  set(vendor_header emulator/vendor)
elseif(sdk_header)  # From the vendor's file in toolchains/.
  list(TRANSFORM ROWPOOL_GPU_TARGETS PREPEND ${sdk_target_flag} OUTPUT_VARIABLE target_flags)
  list(TRANSFORM sdk_includes PREPEND -isystem${ROWPOOL_SDK}/)
  set_source_files_properties(${gpu_sources} PROPERTIES
    LANGUAGE CXX COMPILE_OPTIONS "${sdk_flags};${target_flags};${sdk_includes}")
  find_library(ROWPOOL_SDK_RUNTIME ${sdk_runtime} REQUIRED
    PATHS ${ROWPOOL_SDK}/lib ${ROWPOOL_SDK}/lib64 NO_DEFAULT_PATH)
  target_link_libraries(rowpool PRIVATE ${ROWPOOL_SDK_RUNTIME})
  set_target_properties(rowpool PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  set(gpu_targets ${ROWPOOL_GPU_TARGETS})
  set(vendor_header gpu/vendor/${sdk_header})
  set(gpu_qualifiers "__attribute__((host, device))")
elseif(EXISTS ${CMAKE_CURRENT_LIST_DIR}/toolchains/${ROWPOOL_GPU}.cmake)
  message(FATAL_ERROR "ROWPOOL_GPU is '${ROWPOOL_GPU}', which needs its own compiler. Use a new "
                      "build folder, with cmake/toolchains/${ROWPOOL_GPU}.cmake as the toolchain.")
else()
  message(FATAL_ERROR "ROWPOOL_GPU is '${ROWPOOL_GPU}'; use auto, cuda, hip, maca, hpcc, musa, "
                      "corex, bang, emulator, bang-model or none.")
endif()

list(JOIN gpu_targets "," gpu_targets)
set_property(SOURCE ${gpu_sources} PROPERTY COMPILE_DEFINITIONS
  ROWPOOL_VENDOR_HEADER="${vendor_header}.h"
  "ROWPOOL_HOST_DEVICE=${gpu_qualifiers}")
configure_file(src/gpu/targets.h.in generated/gpu/targets.h)
target_include_directories(rowpool PRIVATE ${PROJECT_BINARY_DIR}/generated)

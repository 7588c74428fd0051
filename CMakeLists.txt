cmake_minimum_required(VERSION 3.25)
# Some vendors bring their own compiler, which must be known before project().
set(vendor_toolchain ${CMAKE_CURRENT_LIST_DIR}/cmake/toolchains/${ROWPOOL_GPU}.cmake)
if(EXISTS ${vendor_toolchain} AND NOT CMAKE_TOOLCHAIN_FILE)
  set(CMAKE_TOOLCHAIN_FILE ${vendor_toolchain})
endif()
file(STRINGS include/rowpool/rowpool.h version_lines REGEX "^#define ROWPOOL_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . version)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/rowpool/rowpool.h)
project(rowpool VERSION ${version} LANGUAGES C CXX)

set(ROWPOOL_GPU auto CACHE STRING "GPU vendor: auto (cuda if nvcc is found), cuda, hip, maca, hpcc, musa, corex, bang, emulator, bang-model or none")
option(ROWPOOL_CPU "Build the CPU back end, which needs Highway and OpenMP" ON)
option(ROWPOOL_GPU_TRAINING "Build the GPU's optimizers and gradients" ON)
option(ROWPOOL_TORCH "Build the PyTorch binding" OFF)
option(ROWPOOL_TESTS "Build the tests and the C example" OFF)
option(ROWPOOL_SELFTEST "Build and install rowpool-selftest" ${PROJECT_IS_TOP_LEVEL})
option(ROWPOOL_INSTALL "Install the library, its headers and its package" ${PROJECT_IS_TOP_LEVEL})
option(ROWPOOL_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(ROWPOOL_STATIC "Build a static library" OFF)

if(NOT ROWPOOL_GPU_TRAINING AND (ROWPOOL_SELFTEST OR ROWPOOL_TESTS))
  message(FATAL_ERROR "The conformance suite trains, so ROWPOOL_GPU_TRAINING=OFF needs "
                      "ROWPOOL_SELFTEST=OFF and ROWPOOL_TESTS=OFF.")
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra>")
if(ROWPOOL_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${sanitizers}>")
  add_link_options(${sanitizers})
endif()

if(ROWPOOL_STATIC)
  add_library(rowpool STATIC)
else()
  add_library(rowpool SHARED)
  target_link_options(rowpool PRIVATE
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/api/exports.map" LINKER:--no-undefined)
endif()
add_library(rowpool::rowpool ALIAS rowpool)
set_target_properties(rowpool PROPERTIES SOVERSION 0) # No release breaks an earlier one's programs.
target_sources(rowpool PRIVATE
  src/api/context.cc src/api/faults.cc src/api/host_tables.cc src/api/lookup.cc src/api/quantize.cc
  src/api/rope.cc src/api/status.cc src/api/tables.cc
  src/ops/arguments.cc src/ops/embedding.cc src/ops/embedding_checks.cc src/ops/frequencies.cc
  src/ops/gather.cc src/ops/host_tables.cc src/ops/optimizer_checks.cc src/ops/profile.cc
  src/ops/quantize.cc src/ops/rope.cc src/ops/sized_structs.cc src/ops/strided.cc
  src/ops/table_checks.cc src/ops/table_layout.cc)
target_include_directories(rowpool
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE src)

if(ROWPOOL_CPU)
  include(cmake/Cpu.cmake)
endif()
if(ROWPOOL_GPU MATCHES "^bang(-model)?$")
  include(cmake/Bang.cmake)
else()
  include(cmake/Gpu.cmake)
endif()
if(ROWPOOL_INSTALL OR ROWPOOL_SELFTEST)
  include(cmake/Install.cmake)
endif()

if(ROWPOOL_TORCH)
  add_subdirectory(bindings/torch)
endif()
if(ROWPOOL_TESTS)
  enable_testing()
endif()
if(ROWPOOL_TESTS OR ROWPOOL_SELFTEST)
  add_subdirectory(tests)
endif()

# Adds the Cambricon back end: for a card through cncc, or for the host model of tests/bang_model.

if(NOT ROWPOOL_GPU_TRAINING)
  message(FATAL_ERROR "The Cambricon back end always has training: leave ROWPOOL_GPU_TRAINING on.")
endif()

file(GLOB bang_sources CONFIGURE_DEPENDS src/bang/*.cc)
target_compile_definitions(rowpool PRIVATE ROWPOOL_WITH_GPU)
# Kernels read their buffers as elements of any type.
set(bang_flags -fno-strict-aliasing)

if(ROWPOOL_GPU STREQUAL "bang-model")
  add_subdirectory(tests/bang_model)
  target_sources(rowpool PRIVATE ${bang_sources})
  set_property(SOURCE ${bang_sources} PROPERTY COMPILE_OPTIONS ${bang_flags})
  target_link_libraries(rowpool PRIVATE rowpool_bang_model)
  return()
endif()

set(ROWPOOL_GPU_TARGETS mtp_592 CACHE STRING "Cambricon architectures, from mtp_592 on")
set(ROWPOOL_SDK "$ENV{NEUWARE_HOME}" CACHE PATH "The root of Cambricon's SDK")
find_program(ROWPOOL_CNCC cncc HINTS ${ROWPOOL_SDK}/bin /usr/local/neuware/bin)
find_library(ROWPOOL_CNRT cnrt HINTS ${ROWPOOL_SDK}/lib64 /usr/local/neuware/lib64)
if(NOT ROWPOOL_CNCC OR NOT ROWPOOL_CNRT)
  message(FATAL_ERROR "ROWPOOL_GPU is bang, but cncc or libcnrt was not found. Give their "
                      "folder as -DROWPOOL_SDK=FOLDER, or in NEUWARE_HOME.")
endif()
cmake_path(GET ROWPOOL_CNRT PARENT_PATH bang_libraries)

list(JOIN ROWPOOL_GPU_TARGETS "," bang_targets)
list(TRANSFORM ROWPOOL_GPU_TARGETS PREPEND --bang-mlu-arch= OUTPUT_VARIABLE bang_arch_flags)
list(APPEND bang_flags ${bang_arch_flags} -O3 -fPIC -fvisibility=hidden -std=c++17 -pthread
  -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src -I${bang_libraries}/../include
  "-DROWPOOL_BANG_TARGETS=\"${bang_targets}\""
  "-DROWPOOL_HOST_DEVICE=__attribute__((mlu_host, mlu_device))")

# CMake has no language for BANG C, and cncc knows it by the ending .mlu.
file(GLOB bang_headers CONFIGURE_DEPENDS include/rowpool/*.h src/bang/*.h src/core/*.h src/ops/*.h)
foreach(source IN LISTS bang_sources)
  cmake_path(GET source STEM name)
  set(unit ${PROJECT_BINARY_DIR}/bang/${name})
  file(CONFIGURE OUTPUT ${unit}.mlu CONTENT "#include \"${source}\"\n")
  add_custom_command(OUTPUT ${unit}.o
    COMMAND ${ROWPOOL_CNCC} ${bang_flags} -c ${unit}.mlu -o ${unit}.o
    DEPENDS ${source} ${bang_headers} VERBATIM)
  target_sources(rowpool PRIVATE ${unit}.o)
endforeach()
target_link_libraries(rowpool PRIVATE ${ROWPOOL_CNRT})
set_property(TARGET rowpool APPEND PROPERTY INSTALL_RPATH ${bang_libraries})

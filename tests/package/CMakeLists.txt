# Tests of the library as it ships: its symbols, its installed package and its instruction sets.

add_test(NAME package.cuda_targets
  COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_cuda_targets.cmake)

if(NOT ROWPOOL_STATIC)
  add_test(NAME package.exports COMMAND ${CMAKE_COMMAND}
    -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:rowpool>
    -DHEADER=${PROJECT_SOURCE_DIR}/include/rowpool/rowpool.h
    -P ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.cmake)
endif()

if(NOT ROWPOOL_CPU)
  return()
endif()

if(package_dir)
  list(JOIN sanitizers " " sanitizer_flags)
  if(NOT highway_is_bundled)
    set(outside_highway ${hwy_DIR})
  endif()
  add_test(NAME package.install COMMAND ${CMAKE_COMMAND}
    -DBUILD_DIR=${PROJECT_BINARY_DIR} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch
    -DGENERATOR=${CMAKE_GENERATOR} -DCOMPILER=${CMAKE_CXX_COMPILER}
    "-DFLAGS=-Wall -Wextra -Werror ${sanitizer_flags}" -DHIGHWAY_DIR=${outside_highway}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/check_install.cmake)
endif()

# The test picks a target through Highway, so it must share the library's copy.
if(ROWPOOL_STATIC OR highway_type STREQUAL "SHARED_LIBRARY")
  add_executable(cpu_targets_test cpu_targets_test.cc cpu_targets_rope_test.cc)
  target_link_libraries(cpu_targets_test PRIVATE rowpool ${highway_target} GTest::gtest_main)
  add_test(NAME package.cpu_targets COMMAND cpu_targets_test)
endif()

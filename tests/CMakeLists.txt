include(../cmake/GoogleTest.cmake)
find_package(Threads REQUIRED)

# The build folder then works wherever it is copied, such as to a machine with a GPU.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

function(rowpool_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "SHARDS" "SOURCES;LIBRARIES")
  add_executable(${name}_test ${test_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${test_LIBRARIES} GTest::gtest_main Threads::Threads)
  # The time is spent in the libraries. Optimizing the assertions would only slow the build.
  target_compile_options(${name}_test PRIVATE -O0)
  if(NOT test_SHARDS)
    add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
    return()
  endif()
  math(EXPR last_shard "${test_SHARDS} - 1")
  foreach(shard RANGE ${last_shard})
    add_test(NAME ${name}.${shard} COMMAND ${name}_test --gtest_brief=1)
    set_property(TEST ${name}.${shard} PROPERTY ENVIRONMENT
      GTEST_TOTAL_SHARDS=${test_SHARDS} GTEST_SHARD_INDEX=${shard} OMP_WAIT_POLICY=PASSIVE)
  endforeach()
endfunction()

add_subdirectory(conformance)
if(ROWPOOL_SELFTEST)
  add_subdirectory(selftest)
endif()
if(NOT ROWPOOL_TESTS)
  return()
endif()

add_subdirectory(abi)
add_subdirectory(api)
if(TARGET rowpool_emulator)
  rowpool_add_test(emulator SOURCES emulator/emulator_test.cc LIBRARIES rowpool_emulator)
  rowpool_add_test(launch SOURCES emulator/launch_test.cc LIBRARIES rowpool_harness)
  include(emulator/Vendors.cmake)
  if(ROWPOOL_TORCH)
    add_subdirectory(private_device)
  endif()
endif()
if(TARGET rowpool_bang_model)
  rowpool_add_test(bang_kernels SOURCES bang_model/kernels_test.cc bang_model/sharing_test.cc
    LIBRARIES rowpool_harness rowpool_bang_model)
  rowpool_add_test(bang_model SOURCES bang_model/model_test.cc LIBRARIES rowpool_bang_model)
  target_include_directories(bang_model_test PRIVATE ../include ../src)
  add_test(NAME bang_build COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/bang_model/stand_in/check_build.sh
    ${CMAKE_CURRENT_BINARY_DIR}/bang_build $<TARGET_FILE:rowpool_bang_model>)
endif()

add_subdirectory(${PROJECT_SOURCE_DIR}/examples ${PROJECT_BINARY_DIR}/examples)
add_subdirectory(package)
add_subdirectory(tuning)

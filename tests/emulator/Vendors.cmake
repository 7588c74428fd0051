# Tests under each vendor's traits. `make test-vendors` runs all of the conformance suite so.

set(emulator_dir ${CMAKE_CURRENT_LIST_DIR})
rowpool_add_test(limits SOURCES ${emulator_dir}/limits_test.cc LIBRARIES rowpool_emulator)
rowpool_add_test(paths SOURCES ${emulator_dir}/paths_test.cc ${emulator_dir}/traits.cc
  LIBRARIES rowpool_harness)
target_include_directories(paths_test PRIVATE ${PROJECT_SOURCE_DIR}/src)

set(shard 0)
foreach(vendor hip maca musa corex)
  foreach(suite limits paths conformance)
    add_test(NAME ${vendor}.${suite} COMMAND ${suite}_test --gtest_brief=1)
    set_property(TEST ${vendor}.${suite} PROPERTY ENVIRONMENT ROWPOOL_EMULATOR_VENDOR=${vendor})
  endforeach()
  # A sample, and another one for each vendor. An odd count mixes its devices.
  set_property(TEST ${vendor}.conformance APPEND PROPERTY ENVIRONMENT
    GTEST_FILTER=*emulator* GTEST_TOTAL_SHARDS=13 GTEST_SHARD_INDEX=${shard})
  math(EXPR shard "${shard} + 3")
endforeach()

# The library again, but with one source built over a header that takes a warp to have 32 lanes.
set(header gpu/primitives/lane_group.h)
set(planted ${CMAKE_CURRENT_BINARY_DIR}/planted)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${header})
file(READ ${PROJECT_SOURCE_DIR}/src/${header} text)
string(REPLACE "thread_index() & (warp_size() - 1)" "thread_index() & 31" text "${text}")
file(GENERATE OUTPUT ${planted}/${header} CONTENT "${text}")
file(GENERATE OUTPUT ${planted}/single_table.cc CONTENT "#include \"gpu/single_table.cu\"\n")
add_library(planted_rowpool SHARED ${planted}/single_table.cc
  $<FILTER:$<TARGET_OBJECTS:rowpool>,EXCLUDE,single_table>)
target_include_directories(planted_rowpool PRIVATE ${planted})
target_compile_definitions(planted_rowpool PRIVATE ROWPOOL_VENDOR_HEADER="emulator/vendor.h")
get_target_property(libraries rowpool LINK_LIBRARIES)
target_link_libraries(planted_rowpool PRIVATE ${libraries})
set_target_properties(planted_rowpool PROPERTIES
  OUTPUT_NAME rowpool SOVERSION ${PROJECT_VERSION_MAJOR} LIBRARY_OUTPUT_DIRECTORY ${planted})

# The conformance suite must pass it at 32 lanes, and catch it at 64 and 128.
foreach(device 0 1 2)
  add_test(NAME planted_32_lanes.${device}
    COMMAND conformance_test --gtest_brief=1 --gtest_filter=Renorm.*emulator${device})
  set_tests_properties(planted_32_lanes.${device} PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${planted})
endforeach()
set_tests_properties(planted_32_lanes.1 planted_32_lanes.2 PROPERTIES
  PASS_REGULAR_EXPRESSION "in the table.*FAILED  . Renorm")

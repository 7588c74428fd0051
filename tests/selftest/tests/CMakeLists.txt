# Tests of rowpool-selftest itself.

add_library(rowpool_faulty_port MODULE faulty_port.cc)
target_include_directories(rowpool_faulty_port PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(rowpool_faulty_port PRIVATE -fno-sanitize=all)

set(sources program.cc program_test.cc)
if(NOT ROWPOOL_STATIC)
  list(APPEND sources faulty_port_test.cc)
endif()
rowpool_add_test(selftest SOURCES ${sources} LIBRARIES rowpool_harness)
target_compile_definitions(selftest_test PRIVATE
  SELFTEST="$<TARGET_FILE:rowpool-selftest>" FAULTY_PORT="$<TARGET_FILE:rowpool_faulty_port>")
add_dependencies(selftest_test rowpool-selftest rowpool_faulty_port)

rowpool_add_test(selftest_tune SOURCES profile_test.cc program.cc search_test.cc
  LIBRARIES rowpool_tuner)
target_compile_definitions(selftest_tune_test PRIVATE SELFTEST="$<TARGET_FILE:rowpool-selftest>")
add_dependencies(selftest_tune_test rowpool-selftest)
set_tests_properties(selftest_tune PROPERTIES ENVIRONMENT ROWPOOL_LOG=1)

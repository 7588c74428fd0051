# One suite on the C interface, run on the CPU and on every GPU device that the library reports.

include(DeviceCode.cmake)

add_library(rowpool_harness STATIC
  harness/cache_calls.cc harness/calls.cc harness/device.cc harness/embedding_calls.cc
  harness/embedding_reference.cc harness/float64.cc harness/gradient_calls.cc
  harness/host_tables.cc harness/matrix.cc harness/numbers.cc harness/optimizer_reference.cc
  harness/quantize_calls.cc harness/queue.cc harness/reference.cc harness/rope_calls.cc
  harness/rope_contents.cc harness/rope_problems.cc harness/rope_reference.cc harness/rope_views.cc
  harness/rows.cc harness/selection.cc harness/session.cc harness/spoilers.cc harness/tables.cc
  harness/tester.cc harness/tester_data.cc harness/tester_embedding.cc harness/verdicts.cc)
target_include_directories(rowpool_harness PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(rowpool_harness PUBLIC rowpool::rowpool GTest::gtest)
if(ROWPOOL_SANITIZE)
  # The sanitizers are for the library. In the references they would only cost time.
  target_compile_options(rowpool_harness PRIVATE -O2 PUBLIC -fno-sanitize=all)
  target_compile_definitions(rowpool_harness PUBLIC ROWPOOL_TEST_SANITIZED)
endif()

if(ROWPOOL_GPU MATCHES "^bang")
  rowpool_add_device_code(rowpool_card harness/card_bang.cc)
elseif(NOT ROWPOOL_GPU MATCHES "^(none|emulator)$")
  rowpool_add_device_code(rowpool_card harness/card_gpu.cu)
endif()
# For the model, it is only compiled.
if(TARGET rowpool_card AND NOT TARGET rowpool_bang_model)
  target_link_libraries(rowpool_harness PRIVATE rowpool_card)
  set_property(SOURCE harness/device.cc PROPERTY COMPILE_DEFINITIONS ROWPOOL_TEST_CARD)
endif()

# rowpool-selftest links the same objects.
add_library(rowpool_cases OBJECT
  bad_input_test.cc bad_rope_input_test.cc bad_serving_input_test.cc blocks_test.cc cache_test.cc
  capture_test.cc embedding_bags_test.cc embedding_test.cc gradient_test.cc grouping_test.cc
  host_tables_test.cc index_select_test.cc int8_output_test.cc known_faults_test.cc large_test.cc
  lookup_test.cc optimizer_test.cc quantize_test.cc quantized_embedding_test.cc
  quantized_lookup_test.cc random_test.cc remapping_test.cc renorm_test.cc repeatability_test.cc
  rope_decode_test.cc rope_fusion_test.cc rope_test.cc rounding_test.cc sharing_test.cc
  update_test.cc workspace_test.cc)
target_link_libraries(rowpool_cases PUBLIC rowpool_harness Threads::Threads)
target_compile_options(rowpool_cases PRIVATE -O0)

if(ROWPOOL_TESTS)
  # The emulator uses one core, so its tests run side by side. An odd count mixes its devices.
  set(shards 0)
  if(TARGET rowpool_emulator OR TARGET rowpool_bang_model)
    set(shards 15)
  endif()
  rowpool_add_test(conformance SHARDS ${shards} LIBRARIES rowpool_cases)
  # Filters such as *cuda0 would pass over a case whose name does not end with its device.
  add_test(NAME conformance.names COMMAND conformance_test --gtest_list_tests)
  set_property(TEST conformance.names PROPERTY FAIL_REGULAR_EXPRESSION "\n  [^ \n]*[^ 0-9\n][ \n]")
  if(ROWPOOL_CPU AND NOT ROWPOOL_SANITIZE)
    include(CpuTargets.cmake)
  endif()
endif()

set(tuning ${PROJECT_SOURCE_DIR}/src/gpu/tuning)
rowpool_add_test(tuning
  SOURCES backward_test.cc cache_test.cc gather_test.cc rope_test.cc tables_test.cc vendors_test.cc
  ${tuning}/backward.cc ${tuning}/tables.cc)
target_include_directories(tuning_test PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
if(ROWPOOL_CPU)
  set(cpu ${PROJECT_SOURCE_DIR}/src/cpu)
  target_sources(tuning_test PRIVATE cpu_split_test.cc ${cpu}/bags.cc ${cpu}/threads.cc)
  target_link_libraries(tuning_test PRIVATE OpenMP::OpenMP_CXX)
endif()

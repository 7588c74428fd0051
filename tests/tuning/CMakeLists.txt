rowpool_add_test(tuning SOURCES gather_test.cc tables_test.cc ${PROJECT_SOURCE_DIR}/src/gpu/tuning/tables.cc)
target_include_directories(tuning_test PRIVATE ${PROJECT_SOURCE_DIR}/src)

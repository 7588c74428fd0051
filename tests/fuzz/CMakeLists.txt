# One fuzz target on the C interface. A seeded test drives it in the emulator's build, and libFuzzer
# does in `make fuzz`.

add_library(rowpool_trials STATIC
  embedding.cc memory.cc quantize.cc rope.cc table_shapes.cc tables.cc trial.cc)
target_include_directories(rowpool_trials PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(rowpool_trials PUBLIC rowpool::rowpool)
# The sanitizers and the coverage are for the library.
target_compile_options(rowpool_trials PUBLIC -fno-sanitize=all)

rowpool_add_test(fuzz SOURCES seeded_test.cc LIBRARIES rowpool_trials)

add_executable(fuzzer EXCLUDE_FROM_ALL libfuzzer.cc)
target_link_libraries(fuzzer PRIVATE rowpool_trials)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)

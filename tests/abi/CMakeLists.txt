# The C ABI, pinned. A release that adds to it adds files like those of 0.1.

rowpool_add_test(abi LIBRARIES rowpool::rowpool SOURCES
  growth_test.cc header_in_c.c names_0_1.cc no_tail_padding.cc structs_0_1.cc
  ${PROJECT_SOURCE_DIR}/src/ops/sized_structs.cc)
target_include_directories(abi_test PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
set_property(SOURCE header_in_c.c PROPERTY COMPILE_OPTIONS -std=c99 -pedantic-errors)

rowpool_add_test(api LIBRARIES rowpool_harness SOURCES
  descriptor_test.cc handles_test.cc operators_test.cc)

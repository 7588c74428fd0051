rowpool_add_test(api LIBRARIES rowpool_harness SOURCES
  descriptor_test.cc embedding_test.cc frequencies_test.cc handles_test.cc host_tables_test.cc
  index_select_test.cc operators_test.cc plan_fit_test.cc quantize_test.cc rope_test.cc
  serving_test.cc training_test.cc)

# Apart, so that its first calls are the process's first.
rowpool_add_test(threads LIBRARIES rowpool_harness SOURCES threads_test.cc)

# Builds on its own against an installed Rowpool, or as a part of Rowpool's tests.
cmake_minimum_required(VERSION 3.25)
project(rowpool_examples LANGUAGES C)

if(PROJECT_IS_TOP_LEVEL)
  find_package(rowpool REQUIRED)
  enable_testing()
endif()

if(ROWPOOL_GPU STREQUAL "cuda")
  find_package(CUDAToolkit REQUIRED)
  add_executable(graph_lookup graph_lookup.c)
  target_link_libraries(graph_lookup PRIVATE rowpool::rowpool CUDA::cudart_static)
  add_test(NAME example.graph_lookup COMMAND graph_lookup)
  set_tests_properties(example.graph_lookup PROPERTIES SKIP_RETURN_CODE 77)
else()
  message(STATUS "Rowpool was built without CUDA, so graph_lookup is left out")
endif()

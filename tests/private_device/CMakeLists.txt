# The Python package and the binding over the emulator, as a PrivateUse1 device of PyTorch.

add_library(private_device MODULE plugin.cc)
target_include_directories(private_device PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(private_device SYSTEM PRIVATE ${torch_root}/include)
target_link_libraries(private_device PRIVATE
  ${torch_root}/lib/libtorch_cpu.so ${torch_root}/lib/libc10.so)
target_compile_options(private_device PRIVATE -O0 -g0 -fno-sanitize=all)
# Where the Python package looks for the binding.
set_target_properties(private_device rowpool_torch PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)

# Python is not built with the sanitizer, whose library must come before any other.
find_package(Python REQUIRED COMPONENTS Interpreter)
set(preloaded "")
if(ROWPOOL_SANITIZE)
  foreach(library libasan.so libstdc++.so)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${library}
      OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    string(APPEND preloaded "${path}:")
  endforeach()
endif()

add_test(NAME private_device WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND ${Python_EXECUTABLE} -m pytest --quiet --capture=sys tests/private_device
          -o pythonpath=tests/python)
set_property(TEST private_device PROPERTY ENVIRONMENT
  LD_PRELOAD=${preloaded} ASAN_OPTIONS=detect_leaks=0 OMP_WAIT_POLICY=PASSIVE
  ROWPOOL_TEST_BUILD=${CMAKE_CURRENT_BINARY_DIR})

# A model of a Cambricon card, which runs the kernels on the host. cmake/Bang.cmake adds this folder.

# Shared, so that a test watches the same card that the library uses.
add_library(rowpool_bang_model SHARED core.cc runtime.cc)
set_target_properties(rowpool_bang_model PROPERTIES CXX_VISIBILITY_PRESET default)
target_include_directories(rowpool_bang_model PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
# The sanitizers are for the kernels. They still see the model's copies, which go through memcpy.
target_compile_options(rowpool_bang_model PRIVATE
  -O3 -fno-sanitize=all -fno-strict-aliasing -fno-semantic-interposition)

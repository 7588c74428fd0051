# One more GPU vendor, which runs the kernels on the host. cmake/Gpu.cmake adds this folder.

find_package(Boost CONFIG REQUIRED COMPONENTS context)

add_library(rowpool_emulator STATIC fiber.cc grid.cc runtime.cc traits.cc)
target_include_directories(rowpool_emulator PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/tests>)
target_link_libraries(rowpool_emulator PRIVATE Boost::context)
# Kernels read rows through words of any type, and carry pragmas meant for device compilers.
target_compile_options(rowpool_emulator INTERFACE -fno-strict-aliasing -Wno-unknown-pragmas)
if(ROWPOOL_SANITIZE)
  # The sanitizers are for the kernels. In the scheduler they would only cost time.
  target_compile_options(rowpool_emulator PRIVATE -O2 -fno-sanitize=all)
  target_compile_definitions(rowpool_emulator PRIVATE ROWPOOL_ANNOTATE_FIBERS)
endif()

# rowpool-selftest: the conformance suite as an installed program.

if(ROWPOOL_GPU STREQUAL "none")
  set(probe probe_none.cc)
elseif(ROWPOOL_GPU MATCHES "^bang")
  set(probe probe_bang.cc)
else()
  set(probe probe_gpu.cu)
endif()
rowpool_add_device_code(rowpool_probe ${probe})

# The library does not export its list of settings, or its reader of profiles.
set(src ${PROJECT_SOURCE_DIR}/src)
add_library(rowpool_tuner STATIC tune/classes.cc tune/search.cc tune/workloads.cc
  ${src}/gpu/tuning/settings.cc ${src}/ops/profile.cc)
target_include_directories(rowpool_tuner PUBLIC ${src})
target_link_libraries(rowpool_tuner PUBLIC rowpool_harness rowpool_probe)
target_compile_options(rowpool_tuner PRIVATE -O1)

add_executable(rowpool-selftest
  child.cc main.cc options.cc report.cc supervisor.cc tune/tuner.cc worker.cc)
target_link_libraries(rowpool-selftest PRIVATE rowpool_cases rowpool_probe rowpool_tuner)
target_compile_options(rowpool-selftest PRIVATE -O0)

file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(rowpool-selftest PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  INSTALL_RPATH $ORIGIN/${to_libraries} INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS rowpool-selftest)
if(bundled_gtest)
  install(FILES $<TARGET_FILE:${bundled_gtest}> TYPE LIB)
endif()

if(ROWPOOL_TESTS)
  add_subdirectory(tests)
endif()

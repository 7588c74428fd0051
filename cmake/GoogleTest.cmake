# Finds or fetches GoogleTest. Sets bundled_gtest to a shared library that an installed
# rowpool-selftest must carry.

set(gtest_pin 1.14.0)
set(gtest_prefix ${PROJECT_BINARY_DIR}/gtest-${gtest_pin})

find_package(GTest 1.12 CONFIG QUIET)
find_program(ROWPOOL_MICROMAMBA micromamba)
if(GTest_FOUND)
  message(STATUS "Rowpool: GoogleTest ${GTest_VERSION}, found in ${GTest_DIR}")
  get_target_property(gtest_type GTest::gtest TYPE)
  if(SKBUILD AND gtest_type STREQUAL "SHARED_LIBRARY")
    set(bundled_gtest GTest::gtest)
  endif()
elseif(ROWPOOL_MICROMAMBA AND NOT CMAKE_CROSSCOMPILING)
  message(STATUS "Rowpool: GoogleTest ${gtest_pin}, fetched from conda-forge")
  if(NOT EXISTS ${gtest_prefix}/lib/libgtest.so)
    execute_process(
      COMMAND ${ROWPOOL_MICROMAMBA} create --yes --quiet --prefix ${gtest_prefix}
              --override-channels --channel conda-forge --no-deps gtest=${gtest_pin}
      COMMAND_ERROR_IS_FATAL ANY)
  endif()
  # Its own CMake package also asks for GoogleMock.
  foreach(name gtest gtest_main)
    add_library(GTest::${name} SHARED IMPORTED)
    set_target_properties(GTest::${name} PROPERTIES
      IMPORTED_LOCATION ${gtest_prefix}/lib/lib${name}.so.${gtest_pin}
      IMPORTED_SONAME lib${name}.so.${gtest_pin}
      INTERFACE_INCLUDE_DIRECTORIES ${gtest_prefix}/include)
  endforeach()
  target_link_libraries(GTest::gtest_main INTERFACE GTest::gtest)
  set(bundled_gtest GTest::gtest)
else()
  message(STATUS "Rowpool: GoogleTest ${gtest_pin}, fetched as source. To do without it, "
                 "set ROWPOOL_SELFTEST=OFF.")
  include(FetchContent)
  FetchContent_Declare(googletest SYSTEM
    GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v${gtest_pin} GIT_SHALLOW TRUE)
  set(BUILD_GMOCK OFF CACHE BOOL "")
  set(INSTALL_GTEST OFF CACHE BOOL "")
  FetchContent_MakeAvailable(googletest)
endif()

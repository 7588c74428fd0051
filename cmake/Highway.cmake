# Finds or fetches Highway. Sets highway_target, its highway_type, and highway_is_bundled if an
# installed tree must carry its own copy.

if(NOT highway_pin)
  set(highway_pin 1.4.0)
endif()
set(highway_prefix ${PROJECT_BINARY_DIR}/highway-${highway_pin})

find_package(hwy 1.2 CONFIG QUIET)
find_program(ROWPOOL_MICROMAMBA micromamba)
if(NOT hwy_FOUND AND ROWPOOL_MICROMAMBA AND (highway_conda_options OR NOT CMAKE_CROSSCOMPILING))
  execute_process(
    COMMAND ${ROWPOOL_MICROMAMBA} create --yes --quiet --prefix ${highway_prefix}
            --override-channels --channel conda-forge --no-deps libhwy=${highway_pin}
            ${highway_conda_options}
    COMMAND_ERROR_IS_FATAL ANY)
  find_package(hwy ${highway_pin} CONFIG REQUIRED PATHS ${highway_prefix} NO_DEFAULT_PATH
    NO_CMAKE_FIND_ROOT_PATH)
endif()

set(highway_is_bundled TRUE)
if(hwy_FOUND)
  set(highway_target hwy::hwy)
  # A later configure finds the fetched package through the cache, so its place tells its origin.
  cmake_path(IS_PREFIX highway_prefix "${hwy_DIR}" NORMALIZE highway_was_fetched)
  if(highway_was_fetched)
    message(STATUS "Rowpool: Highway ${hwy_VERSION}, fetched from conda-forge")
  else()
    message(STATUS "Rowpool: Highway ${hwy_VERSION}, found in ${hwy_DIR}")
    set(highway_is_bundled ${SKBUILD})
  endif()
else()
  message(STATUS "Rowpool: Highway ${highway_pin}, fetched as source")
  include(FetchContent)
  FetchContent_Declare(highway SYSTEM
    GIT_REPOSITORY https://github.com/google/highway.git GIT_TAG ${highway_pin} GIT_SHALLOW TRUE)
  foreach(part CONTRIB EXAMPLES INSTALL TESTS)
    set(HWY_ENABLE_${part} OFF CACHE BOOL "")
  endforeach()
  set(HWY_FORCE_STATIC_LIBS ON CACHE BOOL "")
  FetchContent_MakeAvailable(highway)
  set(highway_target hwy)
endif()
get_target_property(highway_type ${highway_target} TYPE)

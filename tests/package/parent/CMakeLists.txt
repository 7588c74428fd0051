# A project that takes Rowpool by add_subdirectory, as a static library for inference on a GPU, and
# checks that nothing else came with it. scripts/test-subproject.sh runs it.
cmake_minimum_required(VERSION 3.25)
project(parent VERSION 7 LANGUAGES C CXX)
enable_testing()

function(list_cache result)
  get_cmake_property(names CACHE_VARIABLES)
  set(entries "")
  foreach(name IN LISTS names)
    string(REPLACE ";" "," entry "${name}=$CACHE{${name}}")
    list(APPEND entries "${entry}")
  endforeach()
  set(${result} "${entries}" PARENT_SCOPE)
endfunction()

function(expect_none what found)
  if(found)
    message(SEND_ERROR "Rowpool brought ${what}: ${found}")
  endif()
endfunction()

list_cache(cache_before)
set(ROWPOOL_STATIC ON)
set(ROWPOOL_CPU OFF)
set(ROWPOOL_GPU_TRAINING OFF)
add_subdirectory(../../.. rowpool)

# Whatever is found or fetched leaves an entry. CUDA's runtime needs threads, and the emulator Boost.
list_cache(entries)
list(REMOVE_ITEM entries ${cache_before})
list(FILTER entries EXCLUDE REGEX "^[^=]*(ROWPOOL|rowpool|CUDA|THREAD|Threads|[Bb]oost)")
expect_none("cache entries" "${entries}")

foreach(property COMPILE_DEFINITIONS COMPILE_FEATURES COMPILE_OPTIONS LINK_OPTIONS)
  get_target_property(values rowpool::rowpool INTERFACE_${property})
  expect_none(${property} "${values}")
endforeach()

add_executable(serve serve.c)
target_link_libraries(serve PRIVATE rowpool::rowpool)
add_test(NAME serve COMMAND serve)
set_tests_properties(serve PROPERTIES SKIP_RETURN_CODE 77)
install(TARGETS serve)

add_subdirectory(../../../examples examples)

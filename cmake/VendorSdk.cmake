# What the files in toolchains/ share. CMake has no language for these SDKs, so the vendor's compiler
# compiles and links all the C++, and cmake/Gpu.cmake gives the .cu files their dialect.

# The SDK's folder is ROWPOOL_SDK, or else the first of the environment's variables that is set.
macro(rowpool_use_sdk vendor compiler default_targets)
  foreach(variable ${ARGN})
    if(NOT ROWPOOL_SDK AND DEFINED ENV{${variable}})
      set(ROWPOOL_SDK "$ENV{${variable}}" CACHE PATH "The GPU vendor's SDK")
    endif()
  endforeach()
  if(NOT ROWPOOL_SDK OR NOT EXISTS "${ROWPOOL_SDK}/${compiler}")
    message(FATAL_ERROR "Rowpool: the ${vendor} SDK has ${compiler}, but '${ROWPOOL_SDK}' does "
                        "not. Give its folder as -DROWPOOL_SDK=FOLDER, or in ${ARGV3}.")
  endif()
  list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ROWPOOL_SDK)
  set(CMAKE_CXX_COMPILER "${ROWPOOL_SDK}/${compiler}")
  set(ROWPOOL_GPU ${vendor} CACHE STRING "GPU vendor")
  set(ROWPOOL_GPU_TARGETS "${default_targets}" CACHE STRING "The chips to compile for")
endmacro()

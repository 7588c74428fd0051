# Checks the names that `python -m rowpool info` gives for a list of CUDA architectures.

include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/CudaTargets.cmake)

function(expect architectures expected)
  rowpool_name_cuda_targets(names "${architectures}")
  if(NOT names STREQUAL expected)
    message(SEND_ERROR "'${architectures}' was named '${names}', not '${expected}'")
  endif()
endfunction()

set(CMAKE_CUDA_ARCHITECTURES_NATIVE 89-real)
set(CMAKE_CUDA_ARCHITECTURES_ALL_MAJOR 80-real 120)
expect("80-real;90" "sm_80;sm_90;compute_90")
expect("90a-real;100-virtual" "sm_90a;compute_100")
expect(native sm_89)
expect(all-major "sm_80;sm_120;compute_120")
expect(OFF unlisted)

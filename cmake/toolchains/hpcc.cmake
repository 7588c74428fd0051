# MetaX, with the HPCC SDK.
include(${CMAKE_CURRENT_LIST_DIR}/../VendorSdk.cmake)
rowpool_use_sdk(hpcc htgpu_llvm/bin/htcc "" HPCC_PATH MACA_PATH)
set(sdk_header maca)
set(sdk_runtime hcruntime)
set(sdk_target_flag --offload-arch=)
set(sdk_flags -x hpcc -DROWPOOL_HPCC)
set(sdk_includes include include/common)

# MetaX, with the MACA SDK.
include(${CMAKE_CURRENT_LIST_DIR}/../VendorSdk.cmake)
rowpool_use_sdk(maca mxgpu_llvm/bin/mxcc xcore1000 MACA_PATH)
set(sdk_header maca)
set(sdk_runtime mcruntime)
set(sdk_target_flag --offload-arch=)
set(sdk_flags -x maca --maca-path=${ROWPOOL_SDK})
set(sdk_includes include include/mcr include/common)

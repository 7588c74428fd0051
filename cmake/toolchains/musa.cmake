# Moore Threads.
include(${CMAKE_CURRENT_LIST_DIR}/../VendorSdk.cmake)
rowpool_use_sdk(musa bin/mcc "mp_22;mp_31" MUSA_HOME MUSA_PATH)
set(sdk_header musa)
set(sdk_runtime musart)
set(sdk_target_flag --offload-arch=)
set(sdk_flags -x musa -mtgpu -fsigned-char)
set(sdk_includes include)

# Iluvatar.
include(${CMAKE_CURRENT_LIST_DIR}/../VendorSdk.cmake)
rowpool_use_sdk(corex bin/clang++ ivcore11 COREX_HOME COREX_SDK_DIR)
set(sdk_header corex)
set(sdk_runtime cudart)
set(sdk_target_flag --cuda-gpu-arch=)
# Even in a debug build: unoptimized kernels can hang the card.
set(sdk_flags -x ivcore --cuda-path=${ROWPOOL_SDK} -O3)
set(sdk_includes include)

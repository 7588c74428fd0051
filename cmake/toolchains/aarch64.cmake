# To test 64-bit Arm under qemu, with Debian's cross compiler.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_FIND_ROOT_PATH /usr/aarch64-linux-gnu)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)

# conda-forge's Highway needs a newer libgcc than Debian's.
set(highway_conda_options --platform linux-aarch64 libgcc)
set(highway_pin 1.3.0) # Which also shows that an older one serves.
set(highway_libraries ${CMAKE_BINARY_DIR}/highway-${highway_pin}/lib)
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--allow-shlib-undefined)
set(CMAKE_CROSSCOMPILING_EMULATOR
  qemu-aarch64 -L ${CMAKE_FIND_ROOT_PATH} -E LD_LIBRARY_PATH=${highway_libraries})

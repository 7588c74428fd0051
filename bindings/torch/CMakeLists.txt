# The PyTorch operators. They use the stable ABI alone, so one build serves torch 2.10 and later
# under any Python.

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
    "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE torch_root OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE torch_missing)
if(torch_missing OR NOT EXISTS ${torch_root}/include/torch/csrc/stable/device.h)
  message(FATAL_ERROR "ROWPOOL_TORCH needs torch 2.10 or later in ${Python_EXECUTABLE}.")
endif()
set(torch_root ${torch_root} PARENT_SCOPE)

add_library(rowpool_torch MODULE
  angle_ops.cc cache_ops.cc call.cc devices.cc embedding.cc embedding_ops.cc handles.cc
  huge_pages.cc layout.cc packed_rows.cc quantize_ops.cc rope_ops.cc rotation.cc runtime_ops.cc
  select_ops.cc selection.cc tables_lookup.cc tables_ops.cc tensors.cc training_ops.cc)
set_property(SOURCE devices.cc PROPERTY COMPILE_DEFINITIONS ROWPOOL_GPU="${ROWPOOL_GPU}")
target_include_directories(rowpool_torch SYSTEM PRIVATE ${torch_root}/include)
target_compile_definitions(rowpool_torch PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
target_link_libraries(rowpool_torch PRIVATE
  rowpool::rowpool ${torch_root}/lib/libtorch_cpu.so ${CMAKE_DL_LIBS})
target_link_options(rowpool_torch PRIVATE LINKER:--no-undefined)
set_target_properties(rowpool_torch PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS rowpool_torch LIBRARY DESTINATION lib)

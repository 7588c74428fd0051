# Installs the library, its headers and, except in a wheel, its CMake package.

if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR lib)
  set(namelink NAMELINK_SKIP) # A wheel cannot hold a symbolic link.
endif()
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS rowpool EXPORT rowpool
  LIBRARY ${namelink}
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/rowpool TYPE INCLUDE)

# What the users of a static library must find and link in its place.
set(static_dependencies "enable_language(CXX)\n")

if(ROWPOOL_CPU)
  string(APPEND static_dependencies "find_dependency(OpenMP COMPONENTS CXX)\n")
  if(NOT highway_is_bundled)
    set_property(TARGET rowpool APPEND PROPERTY INSTALL_RPATH $<TARGET_FILE_DIR:hwy::hwy>)
    string(APPEND static_dependencies "find_dependency(hwy ${hwy_VERSION})\n")
    set(installed_highway hwy::hwy)
  elseif(highway_type STREQUAL "SHARED_LIBRARY")
    # One plain file, under the name that the loader asks for.
    set(highway_name libhwy.so.${hwy_VERSION_MAJOR})
    set_property(TARGET rowpool APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  elseif(ROWPOOL_STATIC)
    set(highway_name librowpool_hwy.a)
  endif()
  if(SKBUILD) # PyTorch brings an OpenMP, so the system needs none.
    set_property(TARGET rowpool APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../torch/lib)
  endif()
  if(highway_name)
    install(FILES $<TARGET_FILE:${highway_target}> TYPE LIB RENAME ${highway_name})
    set(installed_highway $<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/${highway_name})
  endif()
  if(ROWPOOL_STATIC)
    target_link_libraries(rowpool INTERFACE $<INSTALL_INTERFACE:${installed_highway}>)
  endif()
endif()

if(ROWPOOL_STATIC AND ROWPOOL_GPU STREQUAL "cuda")
  string(APPEND static_dependencies "find_dependency(CUDAToolkit)\n")
elseif(ROWPOOL_STATIC AND ROWPOOL_GPU STREQUAL "hip")
  string(APPEND static_dependencies "find_dependency(hip)\n")
  target_link_libraries(rowpool INTERFACE $<INSTALL_INTERFACE:hip::host>)
endif()

# The emulator and the model are test fixtures, so a library that needs one beside it has no package.
if(NOT SKBUILD AND NOT TARGET rowpool_bang_model
    AND NOT (ROWPOOL_STATIC AND ROWPOOL_GPU STREQUAL "emulator"))
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rowpool)
  install(EXPORT rowpool NAMESPACE rowpool:: FILE rowpool-targets.cmake DESTINATION ${package_dir})
  set(dependencies "")
  if(ROWPOOL_STATIC)
    set(dependencies "${static_dependencies}")
  endif()
  file(CONFIGURE OUTPUT package/rowpool-config.cmake @ONLY CONTENT [[
include(CMakeFindDependencyMacro)
set(ROWPOOL_GPU @ROWPOOL_GPU@)
@dependencies@
include(${CMAKE_CURRENT_LIST_DIR}/rowpool-targets.cmake)
]])
  write_basic_package_version_file(package/rowpool-config-version.cmake
    COMPATIBILITY AnyNewerVersion)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_dir})
endif()

# Installs the library and its CMake package.

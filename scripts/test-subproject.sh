#!/usr/bin/env bash
# Builds, runs and installs tests/package/parent, which takes Rowpool by add_subdirectory.
# usage: test-subproject.sh cuda|emulator
set -euo pipefail
cd "$(dirname "$0")/.."
build=build/subproject-$1

# An old cache would hide what Rowpool adds to it.
cmake --fresh -S tests/package/parent -B "$build" -G Ninja -DROWPOOL_GPU="$1"
cmake --build "$build"
ctest --test-dir "$build" --output-on-failure --no-tests=error

rm -rf "$build/installed"
cmake --install "$build" --prefix "$build/installed"
if find "$build/installed" -type f -not -name serve | grep .; then
  echo "error: the parent project installs the files above, which are not its own" >&2
  exit 1
fi
if ldd "$build/serve" | grep --extended-regexp 'lib(rowpool|hwy|gomp|omp|python|torch|cuda)'; then
  echo "error: the parent's program needs the libraries above" >&2
  exit 1
fi

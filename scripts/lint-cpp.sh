#!/usr/bin/env bash
# Runs clang-format and clang-tidy on all C, C++ and CUDA code.
# usage: lint-cpp.sh FOLDER_WITH_COMPILE_COMMANDS JOBS shallow|deep
# The last is how far the static analyzer follows paths. Every check runs either way.
set -uo pipefail
cd "$(dirname "$0")/.."

sources() { find include src bindings tests examples -regextype egrep -regex ".*\.($1)" | sort; }
tidy=(clang-tidy-22 --quiet --extra-arg="-I$PWD/include")
for flag in -analyzer-config "mode=$3"; do tidy+=(--extra-arg=-Xclang --extra-arg="$flag"); done
for_cards=tests/conformance/harness/card_gpu.cu # The emulator has no graphs.
stand_in=src/gpu/without_training.cu # It has no command, and would be read as CUDA.
status=0

sources 'c|cc|cu|h|hpp' | xargs clang-format-22 --dry-run --Werror || status=1

if command -v nvcc >/dev/null; then
  cuda=$(realpath "$(dirname "$(realpath "$(command -v nvcc)")")/..")
  tidy+=(--extra-arg="-isystem$cuda/include")
  parsable=(cat)
  "${tidy[@]}" src/gpu/vendor/cuda.h $for_cards -- -x cuda -std=c++17 --cuda-host-only \
    -I"$PWD/src" -I"$PWD/tests" '-DROWPOOL_VENDOR_HEADER="gpu/vendor/cuda.h"' \
    --cuda-path="$cuda" -isystem "$cuda/include/cccl" "-DROWPOOL_HOST_DEVICE=__host__ __device__" \
    -Wno-unknown-cuda-version -Wno-pragma-once-outside-header || status=1
else
  echo "nvcc was not found, so the files that include CUDA's headers are only checked for format."
  parsable=(xargs sh -c 'grep --files-without-match "#include <cuda" "$@" || true' sh)
fi

# The C programs see only the public header, as a user's do.
sources c | "${parsable[@]}" | xargs -I{} "${tidy[@]}" {} -- -Wall -Wextra || status=1

# The Cambricon sources have no command, and find their SDK's headers in the model.
tidy+=(--extra-arg="-I$PWD/src" --extra-arg="-I$PWD/tests" --extra-arg="-I$PWD/tests/bang_model")
# The emulator's commands compile the kernels as plain C++. A file that has no command borrows its
# neighbour's, and a header is checked where it is included.
sources 'cc|cu' | grep --invert-match -e $for_cards -e $stand_in | "${parsable[@]}" |
  xargs -P "$2" -I{} "${tidy[@]}" -p "$1" {} || status=1
"${tidy[@]}" --extra-arg=-xc++ -p "$1" $stand_in || status=1
exit $status

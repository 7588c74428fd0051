#!/usr/bin/env bash
# Builds the library as for a card, with the stand-in for cncc and the model for the SDK.
# usage: check_build.sh SCRATCH_FOLDER MODEL_LIBRARY
set -euo pipefail
here=$(dirname "$(realpath "$0")")
root=$here/../../..
export NEUWARE_HOME=$1/neuware

refuse() {
  echo "error: $1" >&2
  exit 1
}

rm -rf "$1"
mkdir -p "$NEUWARE_HOME"/{bin,lib64}
ln -s "$here/cncc" "$NEUWARE_HOME/bin/cncc"
ln -s "$here/.." "$NEUWARE_HOME/include"
ln -s "$2" "$NEUWARE_HOME/lib64/libcnrt.so"

cmake -S "$root" -B "$1/build" -G Ninja -DROWPOOL_GPU=bang -DROWPOOL_CPU=OFF -DCMAKE_BUILD_TYPE=None
cmake --build "$1/build" --parallel 1 --target rowpool rowpool_card rowpool_probe

code=("$1"/build/bang/*.ll)
for kernel in SelectRows RotateHeads LookUpRows TrainRows LimitNorms; do
  grep --quiet "^define.*run_kernel.*$kernel" "${code[@]}" || refuse "$kernel has no device code"
done
if grep -E '= (f[a-z]+|[su]itofp|call|load) [^@]*\bdouble\b' "${code[@]}"; then
  refuse "a kernel uses double, which a core lacks"
fi

cat >"$1/too_large.mlu" <<'EOF'
#include "bang/sdk.h"
using namespace rowpool::bang;
struct TooLarge {
  ROWPOOL_CORE explicit TooLarge(int) {}
  ROWPOOL_CORE void run() {}
  char buffer[kNramBytes + 1];
};
void launch(const Queue& queue) { queue.launch<TooLarge>("too_large", 0); }
EOF
log=$("$here/cncc" -std=c++17 -I"$here/.." -I"$root/include" -I"$root/src" '-DROWPOOL_BANG_TARGETS=""' \
  -c "$1/too_large.mlu" -o "$1/too_large.o" 2>&1) || true
[[ $log == *"the kernel's buffers overflow NRAM"* ]] || refuse "an overflow of NRAM compiled: $log"

#!/usr/bin/env bash
# Runs a program under compute-sanitizer's memcheck and racecheck. Fails if either finds anything.
set -uo pipefail

if (($# == 0)); then
  echo "usage: $0 PROGRAM [ARGUMENT ...], such as the conformance tests and a --gtest_filter" >&2
  exit 2
fi
if ! command -v compute-sanitizer >/dev/null; then
  echo "error: compute-sanitizer is not on PATH. It comes with the CUDA toolkit." >&2
  exit 2
fi

# Without this and the padding, an overrun lands in a neighbouring buffer and goes unseen.
export PYTORCH_NO_CUDA_MEMORY_CACHING=1
status=0
compute-sanitizer --error-exitcode 1 --tool memcheck --padding 256 "$@" || status=1
# Unless launches block, racecheck loses track of those from several threads.
compute-sanitizer --error-exitcode 1 --tool racecheck --force-blocking-launches "$@" || status=1
exit $status

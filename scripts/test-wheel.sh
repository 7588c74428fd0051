#!/usr/bin/env bash
# Installs WHEEL in an empty environment outside the checkout, and runs it there.
# usage: test-wheel.sh WHEEL [TEXT THAT `python -m rowpool info` MUST PRINT]
set -euo pipefail
wheel=$(realpath "$1")
pins=$(realpath "$(dirname "$0")/../requirements/demo.txt")
python=$(command -v python)

folder=$(mktemp --directory)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
export VIRTUAL_ENV=$folder/venv
unset PYTHONPATH LD_LIBRARY_PATH
uv venv --quiet --python "$python" venv
uv pip install --quiet --constraints "$pins" "$wheel"

venv/bin/python -m rowpool info | tee info.txt
if ! grep --quiet --fixed-strings "${2:-}" info.txt; then
  echo "error: 'python -m rowpool info' does not say '${2:-}'" >&2
  exit 1
fi
venv/bin/python -m rowpool selftest --device cpu --filter Remapping
venv/bin/python -m rowpool bench --shrink 100 --no-peers --no-limit

# The checkout's build folders still exist, so running alone would not show a dependence on them.
if ldd venv/lib/python*/site-packages/rowpool/{lib/librowpool.so*,bin/*} |
  grep '=>' | grep --invert-match --extended-regexp "=> (/usr)?/lib|=> $folder"; then
  echo "error: the wheel needs the libraries above, which are neither its own nor the system's" >&2
  exit 1
fi

#!/usr/bin/env bash
# Installs Rowpool in an empty environment outside the checkout, and runs the demo there.
# usage: test-install.sh WHEEL|git+URL TORCH_REQUIREMENT GPU
# GPU is the ROWPOOL_GPU that it must have been built with.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
source=$1 torch=$2 gpu=$3
[[ $source == git+* ]] || source=$(realpath "$source")
python=$(command -v python)
if [[ $gpu == auto ]]; then
  gpu=$(command -v "${CUDACXX:-nvcc}" >/dev/null && echo cuda || echo none)
fi
expected=$([[ $gpu == none ]] && echo "CPU-only" || echo "$gpu: built for")

fail() {
  echo "error: $1" >&2
  exit 1
}

folder=$(mktemp --directory)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
cp --recursive "$root/examples" .
export VIRTUAL_ENV=$folder/venv
unset PYTHONPATH LD_LIBRARY_PATH
uv venv --quiet --python "$python" venv

if [[ $source == git+* ]]; then
  # pip builds against the newest PyTorch, whichever is installed. It clones into TMPDIR, where
  # ccache must find the same relative paths as in the checkout.
  uv pip install --quiet pip "$torch"
  TMPDIR=$folder CCACHE_BASEDIR=$folder venv/bin/pip install --quiet "rowpool[examples] @ $source"
else
  bytes=$(stat --format=%s "$source")
  ((bytes <= 25000000)) || fail "the wheel has $bytes bytes, which is over 25 MB"
  uv pip install --quiet "$torch" "$source[examples]"
fi

venv/bin/python -m rowpool info | tee info.txt
grep --quiet "$expected" info.txt || fail "'python -m rowpool info' does not say '$expected'"
"$python" "$root/scripts/check_installed.py" venv/lib/python*/site-packages info.txt

venv/bin/python examples/generate_log.py log
venv/bin/python examples/train_movielens.py log | tee demo.txt
awk '$1 == "int4" && $3 > 0.6 { learned = 1 } END { exit !learned }' demo.txt ||
  fail "the demo's int4 tables have no held-out AUC above 0.6"
venv/bin/python -m rowpool selftest --device cpu --filter Remapping
venv/bin/python -m rowpool bench --shrink 100 --no-peers --no-limit

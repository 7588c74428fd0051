#!/usr/bin/env bash
# Installs NVIDIA's compiler from PyPI into .venv/cuda, if a build needs one and has none.
# usage: install-nvcc.sh GPU, where cuda always needs it, and auto does if there is a card.
set -euo pipefail
cd "$(dirname "$0")/.."

if command -v nvcc >/dev/null || [[ -n ${CUDACXX:-} ]]; then exit 0; fi
[[ $1 == cuda ]] || { [[ $1 == auto ]] && nvidia-smi --list-gpus &>/dev/null; } || exit 0

uv pip install --target .venv/cuda -r requirements/nvcc.txt
# A wheel holds no links, but nvcc and CMake look for these.
cd .venv/cuda/nvidia/cu13
ln --symbolic --force --no-target-directory lib lib64
ln --symbolic --force libcudart.so.13 lib/libcudart.so

#!/usr/bin/env bash
# Makes .venv with the given Python, and puts uv in it.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1

if [[ $python == python3 ]] && ! python3 -c 'import ensurepip' 2>/dev/null; then
  scripts/apt-install.sh python3 python3-venv ca-certificates
fi
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "error: '$python' is not Python 3.11 or later. Name one: make PYTHON=python3.12 ..." >&2
  exit 1
fi
"$python" -m venv .venv
.venv/bin/python -m pip install --quiet --disable-pip-version-check uv==0.13.15

#!/usr/bin/env bash
# Installs those of the given Debian packages that are missing.
set -euo pipefail

[[ -z ${ROWPOOL_SKIP_APT:-} ]] || exit 0

give_up() {
  echo "error: $1" >&2
  echo "Install these or their equivalents, then run again with ROWPOOL_SKIP_APT=1: ${*:2}" >&2
  exit 1
}

command -v apt-get >/dev/null || give_up "this system has no apt." "$@"

missing=()
for package in "$@"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $status == installed* ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet)
if ((EUID != 0)); then
  command -v sudo >/dev/null || give_up "apt needs root, and there is no sudo." "${missing[@]}"
  apt=(sudo "${apt[@]}")
fi
echo "Installing ${missing[*]}"
"${apt[@]}" update && "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" ||
  give_up "apt failed." "${missing[@]}"

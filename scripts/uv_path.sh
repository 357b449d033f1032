#!/usr/bin/env bash
# Prints the path of uv, the installer, which it first puts into .venv-uv.
set -euo pipefail
folder=$(cd "$(dirname "$0")/.." && pwd)/.venv-uv

if [[ ! -x $folder/bin/uv ]]; then
  # Any Python will do, but in the checkout pyenv's python3 obeys .python-version, and fails if 3.14 is missing.
  (cd / && python3 -m venv "$folder") >&2
  "$folder/bin/python" -m pip install --quiet uv==0.14.0 >&2
fi
echo "$folder/bin/uv"

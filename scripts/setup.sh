#!/usr/bin/env bash
# Makes a virtual environment in the checkout from its lock. Run again, it does nothing unless the lock has changed.
#
#   scripts/setup.sh            .venv: Python 3.11 and TensorFlow 2.22
#   scripts/setup.sh classic    .venv-classic: Python 3.10 and TensorFlow 2.15, with Reverb and PySC2
#   scripts/setup.sh lint       .venv-lint: ruff and mypy
#   scripts/setup.sh uv         .venv-uv: only the installer, which the others use
#
# uv finds the right Python, or downloads it. Set PYTHON to choose the interpreter yourself.
set -euo pipefail
cd "$(dirname "$0")/.."

stack=${1:-current}
case $stack in
  current) venv=.venv version=3.11 packages=(--editable '.[test]') ;;
  classic) venv=.venv-classic version=3.10 packages=(--editable '.[test,reverb,sc2]') ;;
  lint) venv=.venv-lint version=3.11 packages=(mypy ruff) ;;
  uv) ;;
  *) echo "Unknown stack '$stack'. Choose current, classic, lint or uv." >&2 && exit 2 ;;
esac

uv=.venv-uv/bin/uv
if [[ ! -x $uv ]]; then
  python3 -m venv .venv-uv
  .venv-uv/bin/python -m pip install --quiet uv==0.14.0
fi
[[ $stack == uv ]] && exit

lock=requirements/$stack.txt
stamp="$PWD ${PYTHON:-} $(cat "$lock" setup.cfg | cksum)"
[[ -f $venv/stamp && $(<"$venv/stamp") == "$stamp" ]] && exit

echo "Installing $lock into $venv ..." >&2
$uv venv --quiet --allow-existing --python "${PYTHON:-$version}" "$venv"
$uv pip install --quiet --python "$venv" --compile-bytecode --constraints "$lock" "${packages[@]}"
echo "$stamp" >"$venv/stamp"

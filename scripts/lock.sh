#!/usr/bin/env bash
# Brings the locks in line with setup.cfg. Versions already locked stay, unless you pass --upgrade.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh uv

lock() {
  .venv-uv/bin/uv pip compile setup.cfg --quiet --no-annotate --custom-compile-command scripts/lock.sh --extra test "$@"
}
lock --python-version 3.11 --extra benchmark --output-file requirements/current.txt "$@"
lock --python-version 3.10 --extra reverb --extra sc2 --output-file requirements/classic.txt "$@"

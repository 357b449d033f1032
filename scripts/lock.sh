#!/usr/bin/env bash
# Brings the lock in line with setup.cfg and pyproject.toml. Versions already locked stay, unless you pass --upgrade.
set -euo pipefail
cd "$(dirname "$0")/.."

"$(scripts/uv_path.sh)" pip compile setup.cfg --extra test --extra benchmark --group dev --python "$(<.python-version)" \
  --quiet --no-annotate --custom-compile-command scripts/lock.sh --output-file requirements/lock.txt "$@"

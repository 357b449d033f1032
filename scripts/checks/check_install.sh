#!/usr/bin/env bash
# Installs the last commit as a user would, each way into an empty environment outside the checkout, and there trains,
# exports and evaluates Taxi-v4.
#
#   scripts/checks/check_install.sh [wheel] [git] [python312]    (default: wheel git)
#
# The first two use pip under $PYTHON (default: python3). The last is the uv recipe of docs/install.md.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

(($#)) || set -- wheel git
for way in "$@"; do
  echo "== $way"
  case $way in
    wheel)
      "${PYTHON:-python3}" -m venv env
      env/bin/pip wheel --quiet --no-deps --wheel-dir wheels "git+file://$checkout"
      env/bin/pip install --quiet wheels/*.whl
      env/bin/pip check
      ;;
    git)
      "${PYTHON:-python3}" -m venv env
      env/bin/pip install --quiet "git+file://$checkout"
      env/bin/pip check
      ;;
    python312)
      "$checkout/scripts/setup.sh" uv
      "$checkout/.venv-uv/bin/uv" venv --quiet --python 3.12 env
      "$checkout/.venv-uv/bin/uv" pip install --quiet --python env \
        --overrides "$checkout/requirements/python312-overrides.txt" "git+file://$checkout"
      ;;
    *) echo "Unknown way '$way'. Choose wheel, git or python312." >&2 && exit 2 ;;
  esac
  env/bin/tfq-policies train Taxi-v4 --out run
  env/bin/tfq-policies evaluate run
  test -f run/policy/saved_model.pb
  rm -rf env run wheels
done
echo "Installed and trained: $*"

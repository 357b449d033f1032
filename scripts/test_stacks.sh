#!/usr/bin/env bash
# Runs the tests on the current stack, on the classic stack, and as Bazel targets (see bazel_test.sh for what it needs).
# CLASSIC_PYTHON names a Python 3.10, if uv should not find or download one.
set -uo pipefail
cd "$(dirname "$0")/.."

failed=()
{ scripts/setup.sh && .venv/bin/pytest -n 2; } || failed+=(current)
{ PYTHON=${CLASSIC_PYTHON:-} scripts/setup.sh classic && .venv-classic/bin/pytest -n 2; } || failed+=(classic)
scripts/bazel_test.sh || failed+=(bazel)

if ((${#failed[@]})); then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
echo "Both stacks and the Bazel targets passed."

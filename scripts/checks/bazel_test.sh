#!/usr/bin/env bash
# Runs Bazel targets (all of them, if none is named) without fetching any Bazel repository.
#
#   scripts/checks/bazel_test.sh [TARGET]...
#
# Needs Bazel 6 and Debian's copies of its rules:
#   micromamba create -n bazel -c conda-forge bazel=6 && micromamba activate bazel
#   apt-get install bazel-rules-cc bazel-rules-java bazel-skylib
# Set VENV to test in an environment other than .venv.
set -euo pipefail
cd "$(dirname "$0")/../.."

options=()
for repository in rules_cc:rules/cc rules_java:rules/java bazel_skylib:tools/skylib; do
  folder=/usr/share/bazel/${repository#*:}
  [[ -d $folder ]] || { echo "$folder is missing. See the top of $0." >&2 && exit 2; }
  options+=("--override_repository=${repository%:*}=$folder")
done
[[ -n ${VENV:-} ]] || scripts/setup.sh
PATH=$(cd "${VENV:-.venv}" && pwd)/bin:$PATH

# --batch leaves no server running.
bazel --batch --nosystem_rc test "${options[@]}" --test_env=PATH --test_output=errors \
  --experimental_convenience_symlinks=ignore "${@:-//:all}"

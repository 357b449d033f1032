#!/usr/bin/env bash
# Installs the last commit as docs/install.md says, each way into an empty environment outside the checkout, and there
# trains, exports and evaluates Taxi-v4.
#
#   scripts/checks/check_install.sh [wheel] [git] [uv]    (default: all three)
#
# With STEPS set, it trains for only so many steps, and does not check the score.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
"$checkout/scripts/setup.sh"
python=$checkout/.venv/bin/python uv=$("$checkout/scripts/uv_path.sh") url=git+file://$checkout
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH VIRTUAL_ENV

with_pip() { .venv/bin/pip install --quiet "$1" && .venv/bin/pip install --quiet --no-deps tf-agents==0.19.0; }

(($#)) || set -- wheel git uv
for way in "$@"; do
  echo "== $way"
  cd "$(mktemp -d -p "$scratch")"
  case $way in
    wheel)
      "$python" -m venv .venv
      .venv/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$url"
      with_pip wheels/*.whl
      ;;
    git)
      "$python" -m venv .venv
      with_pip "$url"
      ;;
    uv)
      sed -n '/^```toml/,/^```/{/^```/!p}' "$checkout/docs/install.md" >pyproject.toml
      "$uv" add --quiet --python "$python" "$url" tf-agents==0.19.0
      ;;
    *) echo "Unknown way '$way'. Choose wheel, git or uv." >&2 && exit 2 ;;
  esac
  .venv/bin/tfq-policies train Taxi-v4 --out run ${STEPS:+--steps "$STEPS"}
  .venv/bin/tfq-policies evaluate run --json --episodes $((${STEPS:-0} ? 2 : 3000)) >scores.json
  "$python" -c 'import json, os, sys
mean = json.load(open("scores.json"))["mean"]
print(f"The export averages {mean:.2f}.")
sys.exit(mean < 7.8 and not os.environ.get("STEPS"))'
done
echo "Installed and trained: $*"

#!/usr/bin/env bash
# Makes .venv from the lock: Python 3.14, this package in editable mode, its extras, and the tools that check it.
# Run again, it does nothing unless the lock has changed.
#
# uv finds Python 3.14, or downloads it. Set PYTHON to choose the interpreter yourself.
set -euo pipefail
cd "$(dirname "$0")/.."

lock=requirements/lock.txt
stamp="$PWD ${PYTHON:-} $(cat $lock setup.cfg | cksum)"
[[ -x .venv/bin/python && -f .venv/stamp && $(<.venv/stamp) == "$stamp" ]] && exit

uv=$(scripts/uv_path.sh)
version=$(<.python-version)
is_right() { [[ $("$1" --version 2>&1) == "Python $version."* ]]; }

if [[ -n ${PYTHON:-} ]] && ! is_right "$PYTHON"; then
  echo "PYTHON=$PYTHON is not Python $version, the newest for which TensorFlow has a build." >&2
  exit 1
fi
if [[ -n ${PYTHON:-} ]] || ! is_right .venv/bin/python; then
  "$uv" venv --quiet --clear --no-project --python "${PYTHON:-$version}" .venv || {
    cat >&2 <<END

No environment with Python $version could be made. It is the newest Python for which TensorFlow has a build.
If none was found or fetched, install one in any of these ways, and run this script again:
    pyenv install $version
    apt-get install python$version
    conda create --prefix ~/python$version python=$version
If it is not on your PATH, name it: PYTHON=~/python$version/bin/python scripts/setup.sh
END
    exit 1
  }
fi

echo "Installing $lock into .venv ..." >&2
"$uv" pip install --quiet --python .venv --compile-bytecode --no-deps --requirements $lock --editable .
echo "$stamp" >.venv/stamp

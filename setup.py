"""The metadata is in setup.cfg. This only says why a newer Python is refused, which pip does not."""

import sys

from setuptools import setup

if sys.version_info >= (3, 15):
    sys.exit(
        "tfq-policies needs Python 3.14, because TensorFlow has no build for a later one. "
        "Make an environment with `python3.14 -m venv` or `uv venv --python 3.14`, and install it there."
    )

setup()

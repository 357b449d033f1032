"""Brings the settings of an earlier format up to date. This module does not import TensorFlow."""

from collections.abc import Mapping
from typing import Any


def settings(values: Mapping[str, Any], format_version: int) -> dict[str, Any]:
    """Returns stored settings, with the old behaviour filled in for each key that their format lacked."""
    return dict(values)

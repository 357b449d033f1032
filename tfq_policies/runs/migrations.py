"""Brings the settings of an earlier format up to date. This module does not import TensorFlow."""

from collections.abc import Mapping
from typing import Any

FORMAT_1_BEHAVIOUR = {
    "normalize_observations": False,
    "normalize_rewards": False,
    "legacy_inputs": True,
    "atari_preprocessing": False,
    "advantage_scale": 1.0,
    "td_lambda": "off",
    "hold_steps": 1,
    "novelty": 0.0,
    "action_gap": 0.0,
    "recency": 1.0,
    "overlap": False,
    "muon": False,
}
"""The values that switch off what format 1 did not have."""


def settings(values: Mapping[str, Any], format_version: int) -> dict[str, Any]:
    """Returns stored settings, with the old behaviour filled in for each key that their format lacked."""
    return (FORMAT_1_BEHAVIOUR if format_version == 1 else {}) | dict(values)

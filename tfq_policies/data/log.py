"""Logged steps, checked and in order. This module does not import TensorFlow."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tree
from gymnasium import spaces

type Arrays = Any
"""An array with a row for each frame, or a dict or tuple of them."""

type Labels = Mapping[str, tuple[Any, ...]]
"""What the codes 0, 1, ... of a category stand for, under the `key` of its leaf."""


def key(root: str, path: tuple[Any, ...]) -> str:
    """Returns the name of a leaf, such as `observations/weather`."""
    return "/".join([root, *map(str, path)])


def select(arrays: Arrays, rows: np.ndarray | slice) -> Arrays:
    """Returns some rows of each array."""
    return tree.map_structure(lambda leaf: None if leaf is None else leaf[rows], arrays)


def flat_rows(arrays: Arrays) -> np.ndarray:
    """Returns `[rows, elements]`: all the leaves side by side."""
    return np.concatenate([leaf.reshape(len(leaf), -1) for leaf in tree.flatten(arrays)], axis=1)


def space_leaves(space: spaces.Space) -> list[Any]:
    """Returns the spaces inside a nested one, in the order of `tree.flatten`."""
    if isinstance(space, spaces.Dict):
        return [leaf for name in sorted(space) for leaf in space_leaves(space[name])]
    return [leaf for part in space for leaf in space_leaves(part)] if isinstance(space, spaces.Tuple) else [space]


@dataclasses.dataclass(frozen=True, eq=False)
class Log:
    """Episodes, one after another, as frames.

    A frame is an observation and, if it `is_step`, what was done there and what that paid. The others are the last
    observations of truncated episodes. A truncated episode without one has a last step that leads nobody knows where.

    Attributes:
        action_masks: Booleans in a nest like the action, or one array for the whole of it, or None.
        is_first: Whether a frame starts an episode.
        columns: For a table, the options that would read it again in the same way.
    """

    observations: Arrays
    action_masks: Arrays
    actions: Arrays
    rewards: np.ndarray
    terminations: np.ndarray
    is_first: np.ndarray
    is_step: np.ndarray
    observation_space: spaces.Space
    action_space: spaces.Space
    labels: Labels = dataclasses.field(default_factory=dict)
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def steps(self) -> int:
        return int(self.is_step.sum())

    @property
    def starts(self) -> np.ndarray:
        """The first frame of each episode."""
        return np.flatnonzero(self.is_first)

    @property
    def episode(self) -> np.ndarray:
        """The number of each frame's episode."""
        return np.cumsum(self.is_first) - 1

    @property
    def age(self) -> np.ndarray:
        """How many steps of its episode came before each frame."""
        return np.arange(len(self)) - self.starts[self.episode]

    @property
    def is_last(self) -> np.ndarray:
        return np.roll(self.is_first, -1)

    @property
    def is_transition(self) -> np.ndarray:
        """Whether a frame is a step whose outcome is known: a termination, or the next frame."""
        return self.terminations | ~self.is_last

    @property
    def lengths(self) -> np.ndarray:
        """The number of steps in each episode."""
        return np.add.reduceat(self.is_step, self.starts, dtype=np.int64)

    @property
    def returns(self) -> np.ndarray:
        """The undiscounted return of each episode."""
        return np.add.reduceat(self.rewards, self.starts, dtype=np.float64)

    def replace(self, **changes: Any) -> Log:
        return dataclasses.replace(self, **changes)

    def take(self, frames: np.ndarray) -> Log:
        """Returns the log of some frames, which should be whole episodes."""
        names = ("observations", "action_masks", "actions", "rewards", "terminations", "is_first", "is_step")
        return self.replace(**{name: select(getattr(self, name), frames) for name in names})

    def cut(self, length: int) -> Log:
        """Returns the log with each longer episode as several of at most `length` steps."""
        return self.replace(is_first=self.is_step & (self.age % length == 0))

    def shuffled_episodes(self, seed: int) -> np.ndarray:
        """Returns for each frame how many frames come before its episode, in a random order of the episodes."""
        sizes = np.diff(self.starts, append=len(self))
        order = np.random.default_rng(seed).permutation(len(sizes))
        before = np.empty_like(sizes)
        before[order] = np.cumsum(sizes[order]) - sizes[order]
        return before[self.episode]

    def streams(self, count: int, chosen: np.ndarray | None = None) -> np.ndarray:
        """Deals the `chosen` frames, as whole episodes, to `count` streams of like length.

        Returns the frame `[time, count]` of each stream, and -1 once it has run out.
        """
        frames = np.arange(len(self)) if chosen is None else np.flatnonzero(chosen)
        places = np.arange(len(frames))
        stream = np.maximum.accumulate(np.where(self.is_first[frames], places, 0)) * count // len(frames)
        time = places - np.searchsorted(stream, stream)
        table = np.full((time.max() + 1, count), -1)
        table[time, stream] = frames
        return table

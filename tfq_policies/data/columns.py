"""Decides what each column of a table is for."""

import dataclasses
import fnmatch
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfq_policies.errors import DataError, RunFolderError
from tfq_policies.system import atomic

type Names = str | Sequence[str] | None
"""Column names, as a list or with commas between them. `*` stands for any text."""

USUAL_NAMES = {
    "action": ("action", "actions"),
    "reward": ("reward", "rewards"),
    "terminated": (
        "terminated",
        "termination",
        "terminations",
        "terminal",
        "terminals",
        "is_terminal",
        "done",
        "dones",
    ),
    "truncated": ("truncated", "truncation", "truncations", "timeout", "timeouts"),
    "episode": ("episode", "episode_id", "episodes"),
    "time": ("step", "t", "timestep", "time_step", "timestamp", "time"),
}
_MASK_PREFIXES = ("action_masks_", "action_mask_", "masks_", "mask_", "legal_", "allowed_")
_NEXT = "next_"
_FILE = "columns.json"


def plain(name: object) -> str:
    """Returns a name without what people vary: case, accents' encoding, spaces and punctuation."""
    return re.sub(r"[^\w*]+", "_", unicodedata.normalize("NFKC", str(name)).casefold()).strip("_")


@dataclasses.dataclass(frozen=True)
class Columns:
    """The columns of a table that have each role. A role that is None goes to the column with its usual name.

    Attributes:
        observation: By default, every column that has no other role and is not in `ignore`.
        mask: One column for each action, whose name ends with that action.
        category: Columns whose cells are names, though they look like numbers.
    """

    observation: Names = None
    action: Names = None
    reward: Names = None
    terminated: Names = None
    truncated: Names = None
    episode: Names = None
    time: Names = None
    mask: Names = None
    category: Names = None
    ignore: Names = None

    @classmethod
    def split(cls, keywords: Mapping[str, Any]) -> tuple[Columns, dict[str, Any]]:
        """Returns the keywords that name columns, and the rest."""
        roles = {field.name for field in dataclasses.fields(cls)}
        rest = {name: value for name, value in keywords.items() if name not in roles}
        return cls(**{name: keywords[name] for name in roles & set(keywords)}), rest

    def given(self) -> dict[str, Any]:
        """Returns the roles that are not None."""
        return {role: names for role, names in vars(self).items() if names is not None}

    def store(self, folder: Path) -> None:
        """Writes the roles into a run's folder, unless it has them."""
        if self.given() and not (folder / _FILE).exists():
            with atomic.replacing(folder / _FILE) as new:
                new.write_text(json.dumps(self.given(), indent=2, default=list) + "\n", encoding="utf-8")

    def over(self, folder: Path) -> Columns:
        """Returns these roles, and for the others those that are stored in a run's folder."""
        try:
            stored = json.loads((folder / _FILE).read_bytes()) if (folder / _FILE).exists() else {}
            return Columns(**stored | self.given())
        except (OSError, ValueError, TypeError) as error:
            raise RunFolderError(f"{folder / _FILE} is damaged: {error}.") from error

    def header_names(self) -> set[str]:
        """Returns the `plain` names by which the header can be told from a title."""
        names = [name for role in ("action", "reward") for name in _listed(getattr(self, role) or USUAL_NAMES[role])]
        return set(map(plain, names))

    def resolve(self, header: Sequence[str]) -> dict[str, list[str]]:
        """Returns the columns of each role. `next` has those of the next observation and mask, if they are there."""
        roles = {role: _matches(role, names, header) for role, names in self.given().items()}

        def free() -> list[str]:
            taken = {name for role, names in roles.items() if role != "category" for name in names}
            return [name for name in header if name not in taken]

        for role, usual in USUAL_NAMES.items():
            # Where an observation is named, it may still be the column that puts the rows in order.
            offered = [*free(), *roles.get("observation", ())] if role == "time" else free()
            found = [name for wanted in usual for name in offered if plain(name) == wanted]
            roles.setdefault(role, found[:1])
            if role in ("terminated", "truncated"):
                roles[f"spare {role}"] = found
        roles.setdefault("mask", [name for name in free() if plain(name).startswith(_MASK_PREFIXES)])
        for role in ("action", "reward"):
            if not roles[role]:
                raise DataError(f"No column is called {role!r}. Name it with --{role}, from: {_listing(header)}.")
        for role in ("reward", "terminated", "truncated"):
            if len(roles[role]) > 1:
                raise DataError(f"--{role} takes one column, but got {_listing(roles[role])}.")
        # What is only known after the action must never be taken for an observation.
        following = {plain(name).removeprefix(_NEXT): name for name in header if plain(name).startswith(_NEXT)}
        following = {name: following[plain(name)] for name in header if plain(name) in following}
        roles.setdefault("observation", [name for name in free() if name not in following.values()])
        if not roles["observation"]:
            raise DataError(f"No column is left for the observation, among {_listing(header)}.")
        for role in ("observation", "mask"):
            is_whole = all(name in following for name in roles[role])
            roles[f"next_{role}"] = [following[name] for name in roles[role]] if is_whole else []
        return {role: names for role, names in roles.items() if names and not role.startswith(("spare", "ignore"))}


def _listed(names: str | Sequence[str]) -> list[str]:
    return [name for name in names.split(",") if name.strip()] if isinstance(names, str) else list(map(str, names))


def _listing(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:40])) + (", ..." if len(names) > 40 else "")


def _matches(role: str, names: str | Sequence[str], header: Sequence[str]) -> list[str]:
    found = []
    for name in [str(names)] if names in header else _listed(names):
        exact = [column for column in header if column == name.strip()]
        alike = [column for column in header if fnmatch.fnmatchcase(plain(column), plain(name))]
        # A column of lists has been spread over numbered columns.
        spread = [column for column in header if re.fullmatch(rf"{re.escape(plain(name))}_\d+", plain(column))]
        if not (exact or alike or spread):
            raise DataError(f"The table has no column {name!r} for --{role}. It has {_listing(header)}.")
        found += exact or alike or spread
    return list(dict.fromkeys(map(str, found)))

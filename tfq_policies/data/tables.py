"""Reads a data frame that has a row a step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfq_policies.data import cells
from tfq_policies.data.columns import Columns, plain
from tfq_policies.data.log import Arrays, Log, select
from tfq_policies.data.steps import Steps
from tfq_policies.errors import DataError

MOST_LABELS = 1_000


def from_table(table: pd.DataFrame, columns: Columns) -> Log:
    """Returns the log in a table. An error names a row by the table's index."""
    table = _tidied(table)
    roles = columns.resolve(list(table.columns))
    order, is_cut_off = _order(table, roles)
    reader = _Reader(table, roles.get("category", []))
    actions, masks, next_masks = reader.actions(roles["action"], roles.get("mask", []), roles.get("next_mask", []))
    observations, next_observations = reader.observations(roles["observation"], roles.get("next_observation", []))
    terminated, truncated = (
        cells.flags(table[roles[role][0]]) if role in roles else np.zeros(len(table), bool)
        for role in ("terminated", "truncated")
    )
    arrays = (observations, actions, cells.numbers(table[roles["reward"][0]]), terminated, truncated)
    steps = Steps(*select((*arrays, masks, next_observations, next_masks), order))
    steps.ranges, steps.labels = reader.ranges, reader.labels
    rows = table.index[order]
    steps.place = lambda row: f"Row {rows[row]}"
    if "time" in roles:
        _check_direction(steps.terminations, is_cut_off, roles["time"][0], "episode" in roles)
    steps.truncations = steps.truncations | is_cut_off
    return steps.to_log().replace(columns=roles)


def _tidied(table: pd.DataFrame) -> pd.DataFrame:
    """Drops blank rows, repeated headers and columns without a name, and spreads each column of lists over several."""
    names = pd.Index([str(name).strip() for name in table.columns])
    is_named = (names != "") & ~names.str.startswith("Unnamed: ")
    table = table.set_axis(names, axis=1).loc[:, is_named]
    if (repeated := table.columns[table.columns.duplicated()]).size:
        raise DataError(f"Two columns are called {repeated[0]!r}. Rename or remove one.")
    is_blank, is_header = np.ones(len(table), bool), np.ones(len(table), bool)
    for name, column in table.items():
        is_text = pd.api.types.is_string_dtype(column.dtype) and not _holds_lists(column)
        stripped = column.astype("str").str.strip() if is_text else None
        is_blank &= (column.isna() if stripped is None else stripped.isna() | (stripped == "")).to_numpy()
        is_header &= stripped is not None and (stripped == name).to_numpy()
    table = table[~(is_blank | is_header)] if (is_blank | is_header).any() else table
    if table.empty:
        raise DataError("The log has no steps.")
    for name in [name for name, column in table.items() if _holds_lists(column)]:
        column, place = table[name], table.columns.get_loc(name)
        sizes = column.map(np.size).where(column.notna())
        cells.refuse_where(sizes != sizes.mode()[0], column, f"has {{}}, but needs a list of {int(sizes.mode()[0])}")
        spread = pd.DataFrame(np.stack(column.tolist()).reshape(len(table), -1), table.index).add_prefix(f"{name}_")
        table = pd.concat([table.iloc[:, :place], spread, table.iloc[:, place + 1 :]], axis=1)
    return table


def _holds_lists(column: pd.Series) -> bool:
    return column.dtype == object and any(isinstance(cell, list | tuple | np.ndarray) for cell in column.iloc[:10])


def _order(table: pd.DataFrame, roles: dict[str, list[str]]) -> tuple[np.ndarray | slice, np.ndarray]:
    """Returns the rows by episode and time, and whether each of those is the last with its episode's id."""
    ids = [cells.ranks(table[name]) for name in roles.get("episode", ())]
    times = [cells.time_ranks(table[name]) for name in roles.get("time", ())]
    if not ids:
        # Without ids the rows must be in order, and a clock that goes back starts an episode.
        return slice(None), np.append(np.diff(times[0]) < 0, True) if times else np.zeros(len(table), bool)
    order = np.lexsort([*ids, *times][::-1])
    changes = [np.diff(ranks[order]) != 0 for ranks in (*ids, *times)]
    if times:
        problem = "has {!r} a second time in one episode"
        cells.refuse_where(~np.any(changes, axis=0), table[roles["time"][0]].iloc[order[1:]], problem)
    is_sorted = (np.diff(order) > 0).all()
    return slice(None) if is_sorted else order, np.append(np.any(changes[: len(ids)], axis=0), True)


def _check_direction(terminations: np.ndarray, is_last: np.ndarray, time: str, has_ids: bool) -> None:
    """Refuses a time that runs backwards, as the days left do, or the rows of a table that has its newest first."""
    too_early = (terminations & np.roll(is_last, 1) & ~is_last).sum()
    goes_back = (is_last & ~terminations)[:-1].sum() > len(is_last) / 2
    if too_early > terminations.sum() / 2 if has_ids else goes_back:
        raise DataError(
            f"The column {time!r} seems to run backwards. Sort the rows from first to last, or give --time '' if it is "
            "no clock but part of the observation."
        )


class _Reader:
    """Turns columns into arrays, and keeps the `labels` or the `ranges` of the categories that it meets."""

    def __init__(self, table: pd.DataFrame, categories: list[str]) -> None:
        self._table, self._categories = table, categories
        self.labels: dict[str, tuple[Any, ...]] = {}
        self.ranges: dict[str, tuple[int, int]] = {}

    def _is_numeric(self, name: str) -> bool:
        return name not in self._categories and cells.is_numeric(self._table[name])

    def observations(self, names: list[str], next_names: list[str]) -> tuple[Arrays, Arrays]:
        """Numbers alone make one vector. With any text among them, each column is an entry of a dict."""
        table = self._table
        if all(map(self._is_numeric, names)):
            now, following = (np.empty((len(table), len(each)), np.float32) for each in (names, next_names))
            for place, name in enumerate(names):
                now[:, place] = cells.numbers(table[name])
            for place, name in enumerate(next_names):
                following[:, place] = cells.parsed(table[name])
            return now, following if next_names else None
        entries = {name: self._entry(name, *next_names[place : place + 1]) for place, name in enumerate(names)}
        sides = [{name: pair[side] for name, pair in entries.items()} for side in (0, 1)]
        return sides[0], sides[1] if next_names else None

    def _entry(self, name: str, next_name: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A next observation may be missing, as it often is after a termination."""
        column, following = self._table[name], self._table[next_name or name]
        if self._is_numeric(name):
            return cells.numbers(column).astype(np.float32), cells.parsed(following).to_numpy(np.float32)
        words = cells.words(column)
        labels = self._labels(f"observations/{name}", sorted(words.unique()), name, "Leave it out with --ignore")
        codes = labels.get_indexer(cells.trimmed(following))
        return labels.get_indexer(words), np.where(codes < 0, np.nan, codes)

    def _labels(self, key: str, values: Sequence[Any], name: str, cure: str) -> pd.Index:
        if len(values) > MOST_LABELS:
            raise DataError(f"The column {name!r} has {len(values):,} values, too many for a category. {cure}.")
        self.labels[key] = tuple(values)
        return pd.Index(values)

    def actions(self, names: list[str], masks: list[str], next_masks: list[str]) -> tuple[Arrays, Arrays, Arrays]:
        """Returns the actions, their masks and the next masks. Several columns make a dict, with a head for each."""
        following = dict(zip(masks, next_masks, strict=False))
        if len(names) == 1:
            return self._head("actions", names[0], masks, following)
        # A mask's column belongs to the action with the longest name that it holds.
        owners = {mask: [name for name in names if f"_{plain(name)}_" in f"_{plain(mask)}_"] for mask in masks}
        if stray := [mask for mask, found in owners.items() if not found]:
            raise DataError(f"The mask column {stray[0]!r} must hold the name of one of the actions {names}.")
        own = {name: [mask for mask in masks if max(owners[mask], key=len) == name] for name in names}
        heads = {name: self._head(f"actions/{name}", name, own[name], following, bool(masks)) for name in names}
        actions, now, after = ({name: head[part] for name, head in heads.items()} for part in range(3))
        return actions, now if masks else None, after if next_masks else None

    def _head(
        self, key: str, name: str, masks: list[str], following: dict[str, str], needs_mask: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        column = self._table[name]
        is_numeric = self._is_numeric(name)
        taken = pd.Series(cells.numbers(column) if is_numeric else cells.words(column))
        values = sorted(taken.unique().tolist())
        if masks:
            values, masks = _masked_actions(values, masks, name)
        is_whole = is_numeric and all(float(value).is_integer() for value in values)
        values = [int(value) for value in values] if is_whole else values
        codes = self._labels(key, values, name, "An action must be one of a fixed set").get_indexer(taken)
        if is_whole and values[-1] - values[0] == len(values) - 1:  # Consecutive numbers need no labels.
            codes, self.ranges[key] = codes + values[0], (values[0], self.labels.pop(key)[-1])
        if not masks:
            all_legal = np.ones((len(codes), len(values)), bool) if needs_mask else None
            return codes, all_legal, all_legal
        now = np.column_stack([cells.flags(self._table[mask]) for mask in masks])
        after = [cells.parsed(self._table[following[mask]]).fillna(1) for mask in masks if following]
        return codes, now, np.column_stack(after) if after else None


def _masked_actions(taken: list[Any], masks: list[str], name: str) -> tuple[list[Any], list[str]]:
    """Returns all the actions, in order, and the mask column of each. Those name actions that were never taken, too."""
    if isinstance(taken[0], str):
        endings = {mask: [value for value in taken if plain(mask).endswith(plain(value))] for mask in masks}
        found = {mask: max(values, key=len) for mask, values in endings.items() if values}
        # The name of an action that was never taken follows the same prefix as the others.
        start = min((len(mask) - len(value) for mask, value in found.items()), default=0)
        spelt = {plain(value): value for value in taken}
        named = [spelt.get(plain(mask[start:]), mask[start:]) for mask in masks]
    else:
        numerals = pd.Series(masks).str.extract(r"(-?\d+(?:\.\d+)?)\]?$")[0]
        named = list(range(len(masks))) if numerals.hasnans else pd.to_numeric(numerals).tolist()
    if unnamed := [value for value in taken if value not in named]:
        raise DataError(
            f"The column {name!r} has the action {unnamed[0]!r}, but none of the mask columns {masks} is for it. "
            "The name of each must end with its action."
        )
    if len(set(named)) < len(named):
        raise DataError(f"Two of the mask columns {masks} are for the same action. Name the right ones with --mask.")
    pairs = sorted(zip(named, masks, strict=True))
    return [value for value, _ in pairs], [mask for _, mask in pairs]

"""Groups columns, or rows, that can share one pass, and says where each entry is then found."""

from __future__ import annotations

import hashlib
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from undertow.operators.differentiate import jit
from undertow.tracing.trace import tracing, with_hooks

NONE = -1  # the colour of a line that no pass needs
QUICKER_THAN_COMPILING = 200_000  # steps of a loop
REVERSE_COST = 1.5  # of a pass, against a forward one


@dataclass(frozen=True, eq=False)
class Pattern:
    """The entries that may be other than zero, row by row and with no repeats."""

    shape: tuple[int, int]
    rows: Any
    columns: Any

    @staticmethod
    def of(matrix: Any) -> Pattern:
        """From the stored entries of a sparse matrix, or the true ones of an array."""
        sparse = importlib.import_module("scipy.sparse")
        if (
            not (sparse.issparse(matrix) or np.asarray(matrix).dtype.kind in "biuf")
            or np.ndim(matrix) != 2
        ):
            raise TypeError(
                "sparse must be True, False, or a pattern: a sparse matrix or a 2-D array"
            )
        entries = sparse.coo_array(matrix)
        return Pattern.sorted(entries.shape, *entries.coords)

    @staticmethod
    def sorted(shape: tuple[int, int], rows: Any, columns: Any) -> Pattern:
        flat = np.sort(rows.astype(np.int64) * shape[1] + columns, kind="stable")
        return Pattern(shape, *np.divmod(flat[np.diff(flat, prepend=-1) > 0], max(shape[1], 1)))

    @cached_property
    def _digest(self) -> tuple[Any, ...]:
        return self.shape, hashlib.sha256(self.rows.tobytes() + self.columns.tobytes()).digest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and self._digest == other._digest

    @cached_property
    def transposed(self) -> Pattern:
        order = np.argsort(self.columns, kind="stable")
        return Pattern(self.shape[::-1], self.columns[order], self.rows[order])

    @cached_property
    def degrees(self) -> Any:
        return np.bincount(self.rows, minlength=self.shape[0])

    @property
    def starts(self) -> Any:
        return np.concatenate([[0], np.cumsum(self.degrees)])

    @property
    def flat(self) -> Any:
        return self.rows * self.shape[1] + self.columns

    def joined(self, other: Pattern) -> Pattern:
        places = np.r_[self.rows, other.rows], np.r_[self.columns, other.columns]
        return Pattern.sorted(self.shape, *places)

    def only(self, kept: Any) -> Pattern:
        return self if kept.all() else Pattern(self.shape, self.rows[kept], self.columns[kept])


def heavy_rows(degrees: Any, passes_per_entry: float = 1, least: int = 16) -> Any:
    """The few long rows that are cheaper to find one by one than to let set the colours."""
    counts = np.bincount(degrees, minlength=1)
    longer = len(degrees) - np.cumsum(counts)
    costs = REVERSE_COST * longer + passes_per_entry * np.arange(len(counts))
    best = int(np.argmin(costs))
    is_worthwhile = costs[-1] > max(2 * costs[best], least)
    return degrees > (best if is_worthwhile else len(counts))


def _greedy(row_starts: Any, row_columns: Any, column_starts: Any, column_rows: Any) -> Any:
    count = len(column_starts) - 1
    colours, barred_for = np.full(count, NONE), np.full(count + 1, NONE)
    for column in range(count):
        for i in range(column_starts[column], column_starts[column + 1]):
            row = column_rows[i]
            for j in range(row_starts[row], row_starts[row + 1]):
                barred_for[colours[row_columns[j]]] = column  # NONE marks the spare last place
        if column_starts[column] < column_starts[column + 1]:
            colour = 0
            while barred_for[colour] == column:
                colour += 1
            colours[column] = colour
    return colours


def _star(starts: Any, neighbours: Any) -> Any:
    """Neighbours differ, and every path of four vertices has three colours.

    This is the second algorithm of Gebremedhin, Manne and Pothen, SIAM Review 47 (2005).
    """
    count = len(starts) - 1
    colours, barred_for = np.full(count, NONE), np.full(count + 1, NONE)
    for vertex in range(count):
        for i in range(starts[vertex], starts[vertex + 1]):
            near = neighbours[i]
            barred_for[colours[near]] = vertex
            for j in range(starts[near], starts[near + 1]):
                far = colours[neighbours[j]]
                if colours[near] == NONE or far < colours[near]:
                    barred_for[far] = vertex
        colour = 0
        while barred_for[colour] == vertex:
            colour += 1
        colours[vertex] = colour
    return colours


def _run(loops: Callable[..., Any], pattern: Pattern, *arrays: Any) -> Any:
    is_long = np.sum(pattern.degrees**2) + sum(pattern.shape) > QUICKER_THAN_COMPILING
    with tracing(None):
        return (jit(with_hooks(loops)) if is_long else loops)(*arrays)


def colour_columns(pattern: Pattern) -> Any:
    """No row has two columns of one colour."""
    other = pattern.transposed
    return _run(_greedy, pattern, pattern.starts, pattern.columns, other.starts, other.columns)


@dataclass
class Passes:
    """One pass for each colour. It gives `entries` of the pattern, each in a lane at a place."""

    is_forward: bool
    colours: Any
    entries: Any
    lanes: Any
    places: Any

    @property
    def count(self) -> int:
        return int(self.colours.max(initial=NONE)) + 1


def _one_way(pattern: Pattern, is_forward: bool, chosen: Any) -> Passes:
    part = pattern.only(chosen)
    colours = colour_columns(part if is_forward else part.transposed)
    seeded, places = (part.columns, part.rows)[:: 1 if is_forward else -1]
    return Passes(is_forward, colours, np.flatnonzero(chosen), colours[seeded], places)


def _symmetric(pattern: Pattern) -> Passes:
    """Each long row has a colour to itself, and an entry is read on the side that is clear."""
    rows, columns, heavy = pattern.rows, pattern.columns, heavy_rows(pattern.degrees)
    graph = pattern.only((rows != columns) & ~heavy[rows] & ~heavy[columns])
    colours = _run(_star, graph, graph.starts, graph.columns)
    colours[heavy] = colours.max(initial=NONE) + 1 + np.arange(np.count_nonzero(heavy))
    sums = rows * (colours.max(initial=0) + 1) + colours[columns]
    _, which, sharing = np.unique(sums, return_inverse=True, return_counts=True)
    is_clear = sharing[which] == 1
    lanes, places = colours[np.where(is_clear, columns, rows)], np.where(is_clear, rows, columns)
    return Passes(True, colours, np.arange(len(rows)), lanes, places)


def plan(pattern: Pattern, mode: str) -> list[Passes]:
    """`mode` is "forward", "reverse", "symmetric", or "auto", which may use both directions."""
    if mode == "symmetric":
        return [_symmetric(pattern)]
    everything = np.ones(len(pattern.rows), bool)
    if mode != "auto":
        return [_one_way(pattern, mode == "forward", everything)]

    def estimate(is_forward: bool) -> tuple[float, Any]:
        lines = pattern.rows if is_forward else pattern.columns
        degrees = np.bincount(lines, minlength=1)
        heavy = heavy_rows(degrees)
        weights = (1, REVERSE_COST)[:: 1 if is_forward else -1]
        cost = weights[0] * degrees[~heavy].max(initial=0) + weights[1] * np.count_nonzero(heavy)
        return cost, heavy[lines]

    by_columns, by_rows = estimate(True), estimate(False)
    is_forward = by_columns[0] <= by_rows[0]
    is_aside = (by_columns if is_forward else by_rows)[1]
    sides = [(is_forward, ~is_aside), (not is_forward, is_aside)]
    used = [_one_way(pattern, *side) for side in sides if side[1].any()]
    return used or [_one_way(pattern, True, everything)]

"""Chooses dense or sparse matrices for a problem, from its hints or from its code."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from undertow.capture import outlining
from undertow.capture.program import Goal, Request
from undertow.ode.linear.pencils import Colouring, Dense, Pencil, Sparse
from undertow.ode.linear.structures import passes_for, structure_of
from undertow.operators.sparse.assembly import pattern_if_sparse
from undertow.operators.sparse.colouring import Pattern
from undertow.operators.stopping import constant_copy
from undertow.runtime.nesting import capture
from undertow.tracing.modes import FORWARD
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import SelfTracing, call, current, is_staging, tracing
from undertow.tracing.tracers import is_traced, lift

MOST_DENSE = 32  # states
DENSEST = 0.15  # the share of its entries that a sparse matrix may have


class Entries(NamedTuple):
    """Of a square matrix. Repeats add up. Without rows and columns, `values` is the matrix."""

    rows: Any
    columns: Any
    values: Any

    def dense(self, n: int) -> Any:
        if self.rows is None:
            return self.values
        matrix = np.zeros((n, n))
        np.add.at(matrix, (self.rows, self.columns), self.values)
        return matrix


class Hints(NamedTuple):
    """Where the Jacobian has entries."""

    entries: Entries | None = None
    below: Any = None
    above: Any = None


def _fixed(x: Any) -> Any:
    """Its data, which a staged program then depends on. None if the program works it out."""
    return current().specialise(lift(x)) if is_traced(x := see(x)) else x


def _places(entries: Entries) -> tuple[Any, ...] | None:
    """Which of its numbers to keep, and their rows and columns."""
    if entries.rows is None:
        is_active = is_traced(x := see(entries.values)) and current().may_be_active(lift(x))
        matrix = None if is_active else _fixed(x)
        return None if matrix is None else (np.flatnonzero(matrix), *np.nonzero(matrix))
    rows, columns = _fixed(entries.rows), _fixed(entries.columns)
    if rows is None or columns is None:
        return None
    return np.arange(len(rows)), rows.astype(np.int64), columns.astype(np.int64)


def _hinted(hints: Hints, n: int) -> Pattern | None:
    if hints.entries is not None:
        found = _places(hints.entries)
        return Pattern.sorted((n, n), *found[1:]) if found else None
    if hints.below is None and hints.above is None:
        return None
    below, above = (min(operator.index(x or 0), n) for x in (hints.below, hints.above))
    rows, offsets = np.indices((n, below + above + 1))
    columns = rows + offsets - below
    is_inside = (columns >= 0) & (columns < n)
    return Pattern((n, n), rows[is_inside], columns[is_inside])


def _detected(field: Any, t: Any, y: Any) -> Pattern | None:
    found: list[Pattern | None] = [None]

    def look(t: Any, y: Any) -> Any:
        request = Request(functools.partial(field, t), (y,), {}, Goal(0, modes=(FORWARD,)))
        found[0] = pattern_if_sparse(capture(request), DENSEST)
        return y

    emitted = current().emitted
    with np.errstate(all="ignore"):
        outlining.outline("a right-hand side", look, *constant_copy((t, y)))
    current().emitted = emitted  # none of that is in the program, so it does not limit its size
    return found[0]


@functools.lru_cache(maxsize=8)
def _sparse(pattern: Pattern, of_mass: Pattern) -> Sparse:
    n = pattern.shape[0]
    whole = pattern.joined(of_mass).joined(Pattern((n, n), np.arange(n), np.arange(n)))
    places = np.searchsorted(whole.flat, pattern.flat)
    colourings = tuple(
        Colouring(x.is_forward, x.colours, x.count, places[x.entries], x.lanes * n + x.places)
        for x in passes_for(pattern)
    )
    structures = structure_of(whole), structure_of(whole, True)
    return Sparse(*structures, colourings, np.searchsorted(whole.flat, of_mass.flat))


class _Choice(SelfTracing):
    def __call__(self, field: Any, t: Any, y: Any, mass: Entries | None, hints: Hints) -> Pencil:
        n = operator.index(y.shape[0])
        if n > MOST_DENSE and (found := self.sparse(field, t, y, mass, hints, n)):
            return found
        return Dense(None if mass is None else call(Entries.dense, mass, n))

    def sparse(
        self, field: Any, t: Any, y: Any, mass: Entries | None, hints: Hints, n: int
    ) -> Sparse | None:
        pattern = _hinted(hints, n) or (_detected(field, t, y) if is_staging() else None)
        if pattern is None or len(pattern.rows) > DENSEST * n * n:
            return None
        of_mass = diagonal = Pattern((n, n), np.arange(n), np.arange(n))
        if mass is not None:
            places = _places(mass)
            if places is None or len(places[0]) > DENSEST * n * n:
                return None
            kept, rows, columns = places
            of_mass = Pattern.sorted((n, n), rows, columns).joined(diagonal)
        with tracing(None):
            found = _sparse(pattern, of_mass)
        if mass is None:
            return found
        numbers = np.searchsorted(of_mass.flat, rows * n + columns)
        values = call(np.bincount, numbers, call(np.take, mass.values, kept), len(of_mass.rows))
        return found._replace(mass=values, is_diagonal=of_mass == diagonal)


pencil_for = _Choice()

"""Finds a pattern by running a structural map on ever finer blocks of columns.

Each round splits the blocks that a row may depend on, and tests them all in a few passes, with
blocks sharing a pass by their number modulo a prime. A collision only keeps a block that a later
round, with another prime, discards. So the work grows with the entries, and not with the area.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from undertow.ir import arithmetic, control
from undertow.ir.nodes import INT, Function, array_type, constant
from undertow.ir.transformer import Transformer
from undertow.operators.sparse.colouring import Pattern, colour_columns, heavy_rows
from undertow.runtime.engines import compile_function
from undertow.tracing.trace import tracing
from undertow.transforms.autodiff.sparsity import Structural
from undertow.transforms.batching.jacobians import by_colour, flattened, in_many_directions
from undertow.transforms.optimise.simplify import simplify
from undertow.transforms.pipeline import transposed

SPLIT = 8  # the parts of a block
MOST_AT_ONCE = 2**26  # answers from one run of the map
WORTH_COMPILING = 50_000  # rows and columns


class Prober:
    """Asks which outputs, or which inputs, are reached from each colour of seeds."""

    def __init__(self, structural: Structural, shape: tuple[int, int], may_compile: bool) -> None:
        self.structural, self.shape = structural, shape
        is_slow = structural.function.has(control.loop) or sum(shape) > WORTH_COMPILING
        self.engine = "native" if may_compile and is_slow else "eager"
        self.compiled = functools.cache(self._compile)

    def _compile(self, is_forward: bool) -> Callable[..., Sequence[Any]]:
        function, count = self.structural.function, self.structural.seed_count
        if not is_forward:
            function, count = transposed(function, count), len(function.results)
        colours = array_type(INT, [self.shape[is_forward]])
        function = _is_reached(flattened(function))
        function = simplify(in_many_directions(function, count, by_colour, [colours], True, None))
        return compile_function(self.engine, function, [True] * len(function.params))

    def tables(
        self, data: Sequence[Any], is_forward: bool, colours: Any, count: int
    ) -> Iterator[tuple[int, Any]]:
        """The first lane of each table, and the table, which has a row for each lane."""
        step = max(MOST_AT_ONCE // max(self.shape[not is_forward], 1), 1)
        for first in range(0, count, step):
            with tracing(None):
                (table,) = self.compiled(is_forward)(
                    *data, colours - first, min(step, count - first)
                )
            yield first, table

    def confirms(self, data: Sequence[Any], colours: Any, rows: Any, lanes: Any) -> Any:
        """For each row and lane, whether the row is reached from the columns of that colour."""
        found = np.zeros(np.broadcast_shapes(rows.shape, lanes.shape), bool)
        count = int(colours.max(initial=-1)) + 1
        for first, table in self.tables(data, True, colours, count):
            if len(table) == count:
                return table[lanes, rows]
            is_here = (lanes >= first) & (lanes < first + len(table))
            found |= is_here & table[np.where(is_here, lanes - first, 0), rows]
        return found


def _is_reached(function: Function) -> Function:
    pass_ = Transformer()
    pass_.add_params(function.params)
    pass_.visit_ops(function)
    (sums,) = pass_.yields(function)
    return pass_.finish([pass_.builder.apply(arithmetic.not_equal, sums, constant(0, sums.dtype))])


def _prime_from(least: int, unless: int) -> int:
    candidates = (n for n in itertools.count(least) if n != unless)
    return next(n for n in candidates if all(n % k for k in range(2, math.isqrt(n) + 1)))


def detect(prober: Prober, data: Sequence[Any], most_passes: float = math.inf) -> Pattern | None:
    """None if it would take more than `most_passes` in one round."""
    (m, n), passes, width = prober.shape, 0, 1
    while width < n:
        width *= SPLIT
    rows, blocks = np.arange(m if n else 0), np.zeros(m if n else 0, np.int64)
    aside, is_exact = np.zeros(m, bool), False
    while width > 1 and len(rows):
        degrees = np.bincount(rows, minlength=m)
        if (heavy := heavy_rows(degrees, SPLIT, least=8 * SPLIT)).any():
            aside |= heavy
            rows, blocks, degrees = rows[~heavy[rows]], blocks[~heavy[rows]], degrees * ~heavy
        width //= SPLIT
        count = -(-n // width)
        passes = min(_prime_from(SPLIT * int(degrees.max()) + 2, passes), count)
        if passes + np.count_nonzero(aside) > most_passes:
            return None
        parts = blocks[:, None] * SPLIT + np.arange(SPLIT)
        colours, is_exact = np.arange(n) // width % passes, passes == count
        kept = prober.confirms(data, colours, rows[:, None], parts % passes) & (parts < count)
        rows, blocks = np.broadcast_to(rows[:, None], kept.shape)[kept], parts[kept]
    pattern = Pattern((m, n), rows, blocks)
    if not is_exact and len(rows):  # no collisions are left once each candidate has a clear view
        colours = colour_columns(pattern)
        pattern = pattern.only(prober.confirms(data, colours, rows, colours[blocks]))
    if not aside.any():
        return pattern
    long_rows, found = np.flatnonzero(aside), [(pattern.rows, pattern.columns)]
    colours = np.where(aside, np.cumsum(aside) - 1, -1)
    for first, table in prober.tables(data, False, colours, len(long_rows)):
        lanes, columns = np.nonzero(table)
        found.append((long_rows[first + lanes], columns))
    return Pattern.sorted((m, n), *map(np.concatenate, zip(*found)))

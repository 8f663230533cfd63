"""`benchmark`: backends side by side."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

import undertow as ut
from undertow.backends.flattening import evaluate
from undertow.backends.selection import resolve
from undertow.testing import cases
from undertow.testing.cases import Scenario
from undertow.testing.comparing import copy_of, random_tangent


class Row(NamedTuple):
    """Times are in seconds. `first` includes any compilation, and `best` is of the later calls."""

    scenario: str
    backend: str
    operator: str
    first: float
    best: float
    ratio: float  # of `best` to a plain call with that backend's arrays


class Table(list[Row]):
    """Prints as a table. `pandas.DataFrame` takes it as it is."""

    def __str__(self) -> str:
        cells = [Row._fields] + [
            (*row[:3], _duration(row.first), _duration(row.best), f"{row.ratio:.1f}")
            for row in self
        ]
        widths = [max(map(len, column)) for column in zip(*cells)]
        return "\n".join(
            "  ".join(
                cell.ljust(width) if k < 3 else cell.rjust(width)
                for k, (cell, width) in enumerate(zip(line, widths))
            )
            for line in cells
        )

    __repr__ = __str__


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.1f} {unit}"


def benchmark(
    backends: Iterable[Any], scenarios: Iterable[Scenario] | None = None, *, repeat: int = 5
) -> Table:
    """The times of `grad`, or `vjp` with its pullback, and of `jvp`, for each backend.

    A scenario is left out for a backend that says it cannot do it.
    """
    if isinstance(backends, str):
        raise TypeError(f"backends must be a list: write [{backends!r}]")
    if repeat < 1:
        raise ValueError(f"repeat must be at least 1, not {repeat}")
    backends = list(backends)
    names = [x if isinstance(x, str) else repr(resolve(x)) for x in backends]
    return Table(
        Row(scenario.name, name, *timing)
        for scenario in (cases.scenarios() if scenarios is None else scenarios)
        for name, backend in zip(names, backends)
        if scenario.suits(backend)
        for timing in _timings(scenario, backend, repeat)
    )


def _timings(
    scenario: Scenario, backend: Any, repeat: int
) -> list[tuple[str, float, float, float]]:
    f, keywords, rng = scenario.f, scenario.keywords_for(backend), np.random.default_rng(0)

    def timed(run: Callable[..., Any]) -> tuple[float, float]:
        times = []
        for _ in range(1 + repeat):
            args, kwargs = copy_of((scenario.args, keywords))
            start = time.perf_counter()
            run(*args, **kwargs)
            times.append(time.perf_counter() - start)
        return times[0], min(times[1:])

    def plain(*args: Any, **kwargs: Any) -> Any:
        return evaluate(f, args, kwargs, backend)

    def pull(*args: Any, **kwargs: Any) -> Any:
        return ut.vjp(functools.partial(f, **kwargs), *args, backend=backend)[1](cotangent)

    def push(*args: Any, **kwargs: Any) -> Any:
        return ut.jvp(functools.partial(f, **kwargs), args, tangents, backend=backend)

    value = plain(*copy_of(scenario.args), **copy_of(keywords))
    tangents, cotangent = random_tangent(scenario.args, rng), random_tangent(value, rng)
    runs: dict[str, Callable[..., Any]] = {"vjp": pull, "jvp": push}
    if isinstance(value, float | np.floating):
        runs = {"grad": ut.grad(f, range(len(scenario.args)), backend=backend), "jvp": push}
    unit = timed(plain)[1]
    times = {name: timed(run) for name, run in runs.items()}
    return [(name, *pair, pair[1] / unit if unit else math.inf) for name, pair in times.items()]

"""`laplacian` and `bilaplacian`, by collapsed Taylor mode."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.capture.program import Goal, Request
from undertow.operators.derived import Args, Keywords
from undertow.operators.differentiate import Argnums, Differentiation, derive, positions_of
from undertow.runtime.nesting import Captured, capture, run_function, visible
from undertow.tracing.modes import modes_of_jet
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call
from undertow.tracing.tracers import is_traced, lift, require
from undertow.transforms import pipeline
from undertow.transforms.batching.jacobians import unit_vectors
from undertow.transforms.taylor.collapsing import Directions, sum_of_derivatives
from undertow.trees import Structure
from undertow.trees.nodes import step

Function = Callable[..., Any]


def _polarising(start: Any, stop: Any, lane: Any, size: Any) -> Any:
    """Lane (i, j) has e_i where i = j, and else e_i + e_j or e_i - e_j."""
    i, j = lane // size, lane % size
    return unit_vectors(start, stop, i) + np.sign(j - i) * unit_vectors(start, stop, j)


def _polarising_weight(lane: Any, size: Any) -> Any:
    """With these, the fourth derivatives along the lanes add up to the bi-Laplacian."""
    return np.where(lane // size == lane % size, (4 - size) / 3, 1 / 6)[()]


_AXES = Directions(unit_vectors)
_COLUMNS = Directions(lambda start, stop, lane, matrix: matrix[start:stop, lane])
_PAIRS = Directions(_polarising, _polarising_weight)


def _integers(structure: Structure, path: str) -> Iterator[str]:
    """Those that look like coordinates. Beside floats in a dict or an object, they are settings."""
    if structure.is_integer:
        yield path
    is_point = isinstance(structure.template, tuple | list) or not structure.has_leaves
    if is_point and not structure.is_shared:
        for key, part in (structure.parts or {}).items():
            yield from _integers(part, path + step(structure.template, key))


def require_floats(chosen: dict[int, Any]) -> None:
    """A gradient shows None for an integer, but a sum would lack its term with no sign of it."""
    leaves: list[Any] = []
    paths = [p for i, x in chosen.items() for p in _integers(Structure.of(x, leaves), f"args[{i}]")]
    if leaves and paths:
        raise TypeError(
            f"{paths[0]} is an integer, which has no derivative to add to the sum. Write 3.0 for "
            "3, or use .astype(float). If it is no coordinate, pass it outside argnums"
        )


@dataclass(frozen=True)
class _SumOverDirections(Differentiation):
    samples: int | None

    def __post_init__(self) -> None:
        if self.samples is not None and self.samples < 1:
            raise ValueError(f"samples must be at least 1, not {self.samples}")

    def captured(self, f: Any, args: Args, kwargs: Keywords, order: int) -> tuple[Captured, Any]:
        """Also how many numbers are differentiated."""
        request = Request(
            f, args, kwargs, Goal(self.argnums, self.has_aux, False, modes_of_jet(order))
        )
        require_floats({i: visible(args[i]) for i in request.positions()})
        captured = capture(request)
        return captured, sum(math.prod(np.shape(x)) for x in captured.variables)

    def summed(
        self, captured: Captured, order: int, directions: Directions, count: Any, *extras: Any
    ) -> Any:
        values = [lift(x) for x in extras]
        types = [x.type.portable for x in values]
        problem, known = pipeline.prepared(captured.problem), None if is_traced(count) else count
        function = sum_of_derivatives(problem, order, directions, types, known)
        operands = [*captured.operands, *values, *([lift(count)] if known is None else [])]
        return self.arranged(captured.result, captured.of_outputs(run_function(function, operands)))


@dataclass(frozen=True)
class Laplacian(_SumOverDirections):
    """It takes the weights and the generator before the function's arguments."""

    def inside(self, f: Any, args: Args, kwargs: Keywords) -> Any:
        weights, rng, args = see(args[0]), args[1], args[2:]
        if weights is not None:  # read now, as the function may change it, or its own arguments
            weights = call(weights, *args, **kwargs) if callable(weights) else weights
            weights = call(np.array, weights)
        captured, size = self.captured(f, args, kwargs, 2)
        if weights is not None:
            reason = "weights must be a real matrix with a row for each differentiated number"
            require(weights.ndim == 2 and weights.dtype.kind in "fiub", ValueError, reason)
            require(weights.shape[0] == size, ValueError, reason)
        if self.samples is not None:  # random signs have the least variance
            shape = size if weights is None else weights.shape[1], self.samples
            uniform, length = call(np.random.Generator.random, rng, shape), self.samples**-0.5
            signs = call(np.where, uniform < 0.5, -length, length)
            weights = signs if weights is None else call(np.matmul, weights, signs)
        if weights is None:
            return self.summed(captured, 2, _AXES, size)
        return self.summed(captured, 2, _COLUMNS, weights.shape[1], weights)


@dataclass(frozen=True)
class Bilaplacian(_SumOverDirections):
    """It takes the generator before the function's arguments."""

    def inside(self, f: Any, args: Args, kwargs: Keywords) -> Any:
        captured, size = self.captured(f, args[1:], kwargs, 4)
        if self.samples is None:
            return self.summed(captured, 4, _PAIRS, size * size, size)
        # Along a normal direction, the fourth derivative has three times the bi-Laplacian as mean.
        normal = call(np.random.Generator.standard_normal, args[0], (size, self.samples))
        return self.summed(
            captured, 4, _COLUMNS, self.samples, normal * (3 * self.samples) ** -0.25
        )


def _sampling(samples: int | None, rng: Any) -> tuple[int | None, Any]:
    if samples is None:
        if rng is not None:
            raise ValueError("rng is given without samples: say how many directions to draw")
        return None, None
    is_generator = isinstance(rng, np.random.Generator)
    return operator.index(samples), rng if is_generator else call(np.random.default_rng, rng)


def laplacian(
    f: Function | None = None,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    weights: Any = None,
    samples: int | None = None,
    rng: Any = None,
    backend: Any = "auto",
) -> Any:
    """A function that returns the sum of the second derivatives of `f`, shaped like its value.

    The sum is over every number in the arguments that `argnums` picks. With a matrix `weights`, S,
    it is `trace(S @ S.T @ H)` for the Hessian H. S has a row for each number, in the order of
    `ravel`, and may be a function of the same arguments as `f`. With `samples`, the result is an
    unbiased estimate from that many directions, which each call draws from the generator `rng`.
    """
    samples, rng = _sampling(samples, rng)
    settings = Laplacian(backend, positions_of(argnums), has_aux, False, samples)
    return derive(settings, f, weights, rng)


def bilaplacian(
    f: Function | None = None,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    samples: int | None = None,
    rng: Any = None,
    backend: Any = "auto",
) -> Any:
    """A function that returns the Laplacian of the Laplacian of `f`. See `laplacian`.

    For D differentiated numbers it takes D² directions, or `samples` for an unbiased estimate.
    """
    samples, rng = _sampling(samples, rng)
    return derive(Bilaplacian(backend, positions_of(argnums), has_aux, False, samples), f, rng)

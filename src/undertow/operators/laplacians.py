"""`laplacian` and `bilaplacian`: by collapsed Taylor mode, or by nested pushforwards."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.backends.directions import Rows, along_each, unit_rows, width
from undertow.backends.flattening import conformed, evaluate
from undertow.backends.leaves import Layout, Leaves, duplicate, is_foreign
from undertow.backends.protocol import Arrays, Backend
from undertow.backends.selection import levels, one_backend, require_order
from undertow.capture.program import Request
from undertow.operators.derived import Args, Function, Keywords
from undertow.operators.differentiate import Argnums, Differentiation, derive, positions_of
from undertow.operators.products import jvp
from undertow.runtime.nesting import capture, run_function, visible
from undertow.tracing.modes import modes_of_jet
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call
from undertow.tracing.tracers import is_traced, lift, require
from undertow.transforms import pipeline
from undertow.transforms.batching.jacobians import unit_vectors
from undertow.transforms.taylor.collapsing import Directions, sum_of_derivatives
from undertow.trees import Structure
from undertow.trees.floats import size_of
from undertow.trees.nodes import step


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


def _require_floats(chosen: dict[int, Any]) -> None:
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
    """Its directions are the columns of a matrix, or else follow from the axes."""

    samples: int | None

    def __post_init__(self) -> None:
        if self.samples is not None and self.samples < 1:
            raise ValueError(f"samples must be at least 1, not {self.samples}")

    def columns(self, args: Args, kwargs: Keywords) -> tuple[Args, Callable[[Any], Any]]:
        """The function's own arguments, and that matrix for a count of differentiated numbers."""
        raise NotImplementedError

    def inside(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        args, columns = self.columns(args, kwargs)
        request = Request(f, args, kwargs, self.goal(False, *modes_of_jet(self.order)))
        _require_floats({i: visible(args[i]) for i in request.positions()})
        captured = capture(request)
        size = sum(map(size_of, captured.variables))
        if (matrix := columns(size)) is not None:
            directions, count, extras = _COLUMNS, matrix.shape[1], [lift(matrix)]
        elif self.order == 2:
            directions, count, extras = _AXES, size, []
        else:
            directions, count, extras = _PAIRS, size * size, [lift(size)]
        types = [x.type.portable for x in extras]
        problem, known = pipeline.prepared(captured.problem), None if is_traced(count) else count
        function = sum_of_derivatives(problem, self.order, directions, types, known)
        operands = [*captured.operands, *extras, *([lift(count)] if known is None else [])]
        return self.arranged(captured.result, captured.of_outputs(run_function(function, operands)))

    def by_backend(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        require_order(self.backend, self.order)
        backend, (args, columns) = one_backend(levels(self.backend)[0]), self.columns(args, kwargs)
        request = Request(f, args, kwargs, self.goal(False))
        inputs = Layout(request.select(args), backend)
        request.require_variables(inputs.leaves)
        _require_floats({i: Layout(args[i], backend).outline for i in request.positions()})
        units = unit_rows(size := width(inputs.types))
        if (matrix := columns(size)) is not None:
            count, rows = matrix.shape[1], [matrix.T.__getitem__] * (self.order // 2)
        elif self.order == 2:
            count, rows = size, [units]
        else:
            count, rows = size * size, [lambda k: units(k // size), lambda k: units(k % size)]
        summed = functools.partial(_Sum(self, backend, request.positions(), count, rows).of, f)
        result, total = evaluate(summed, args, kwargs, backend)
        value = request.goal.differentiated_result(result)
        return self.arranged(result, conformed(total, value, backend))


@dataclass
class _Sum:
    """Each of `count` terms takes two derivatives along a direction from each of `rows`."""

    operator: _SumOverDirections
    outer: Backend
    positions: list[int]
    count: int
    rows: list[Rows]

    def of(self, f: Function, /, *args: Any, **kwargs: Any) -> Any:
        """The function's result and the sum, on the arrays of the outer backend."""
        operator, backend, positions = self.operator, self.outer, self.positions
        inputs = Layout(tuple(args[i] for i in positions), backend)

        def fresh(x: Any) -> Any:
            return backend.asarray(x) if is_foreign(x, backend) else duplicate(x)

        structure = (flat := Leaves(backend)).take((f, args, kwargs), False)
        entry = [*map(fresh, flat.leaves)]
        result = evaluate(f, args, kwargs, operator.backend)
        outputs = Layout(operator.goal(False).differentiated_result(result), backend)

        def term(*leaves: Any) -> Arrays:
            (f, args, kwargs), n = structure.build([*map(fresh, entry)]), len(inputs.leaves)
            directions = [inputs.build(leaves[k : k + n]) for k in range(0, len(leaves), n)] * 2
            varied = [args[i] for i in positions]
            fixed = [None if i in positions else x for i, x in enumerate(args)]
            value = functools.partial(_value, operator.has_aux, positions, f, fixed, kwargs)
            found = _along(operator.backend, value, directions, *varied)
            return [*map(backend.asarray, outputs.read(found, "the derivative", is_nested=True))]

        tables = along_each(backend, term, inputs.types, self.count, *self.rows)
        return result, outputs.build([backend.namespace.sum(table, 0) for table in tables])


def _value(
    has_aux: bool, positions: list[int], f: Function, fixed: Any, kwargs: Any, *varied: Any
) -> Any:
    given = dict(zip(positions, varied))
    result = f(*(given.get(i, x) for i, x in enumerate(fixed)), **kwargs)
    return result[0] if has_aux else result


def _along(backend: Any, f: Function, directions: list[Any], *primals: Any) -> Any:
    if not directions:
        return f(*primals)
    below = functools.partial(_along, backend, f, directions[1:])
    return jvp(below, primals, directions[0], backend=levels(backend)[len(directions) == 1])[1]


@dataclass(frozen=True)
class Laplacian(_SumOverDirections):
    """It takes the weights and the generator before the function's arguments."""

    order = 2

    def columns(self, args: Args, kwargs: Keywords) -> tuple[Args, Callable[[Any], Any]]:
        weights, rng, args = see(args[0]), args[1], args[2:]
        if weights is not None:  # read now, as the function may change it, or its own arguments
            weights = (
                evaluate(weights, args, kwargs, self.backend) if callable(weights) else weights
            )
            weights = call(np.array, weights)

        def matrix(size: Any) -> Any:
            if weights is not None:
                reason = "weights must be a real matrix with a row for each differentiated number"
                require(weights.ndim == 2 and weights.dtype.kind in "fiub", ValueError, reason)
                require(weights.shape[0] == size, ValueError, reason)
            if self.samples is None:
                return weights
            shape = size if weights is None else weights.shape[1], self.samples
            uniform, length = call(np.random.Generator.random, rng, shape), self.samples**-0.5
            signs = call(np.where, uniform < 0.5, -length, length)  # which have the least variance
            return signs if weights is None else call(np.matmul, weights, signs)

        return args, matrix


@dataclass(frozen=True)
class Bilaplacian(_SumOverDirections):
    """It takes the generator before the function's arguments."""

    order = 4

    def columns(self, args: Args, kwargs: Keywords) -> tuple[Args, Callable[[Any], Any]]:
        def matrix(size: Any) -> Any:
            if self.samples is None:
                return None
            # Along a normal direction, the fourth derivative averages three bi-Laplacians.
            normal = call(np.random.Generator.standard_normal, args[0], (size, self.samples))
            return normal * (3 * self.samples) ** -0.25

        return args[1:], matrix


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

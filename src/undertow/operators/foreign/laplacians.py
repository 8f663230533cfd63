"""`laplacian` and `bilaplacian`, as sums of nested pushforwards."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.backends import flattening
from undertow.backends.leaves import Copier, Layout, duplicate, is_foreign
from undertow.backends.protocol import Arrays
from undertow.backends.selection import levels
from undertow.capture.program import Goal, Request
from undertow.operators.derived import Args, Keywords
from undertow.operators.foreign.directions import Rows, along_each, unit_rows, width
from undertow.operators.foreign.products import conformed, evaluate, one_backend
from undertow.operators.foreign.taylor import require_order
from undertow.operators.laplacians import Bilaplacian, Laplacian, require_floats
from undertow.operators.products import jvp


def _request(operator: Laplacian | Bilaplacian, f: Any, args: Args, kwargs: Keywords) -> Request:
    return Request(f, args, kwargs, Goal(operator.argnums, operator.has_aux, False))


def _size(operator: Laplacian | Bilaplacian, request: Request) -> int:
    layout = Layout(request.select(request.args), one_backend(levels(operator.backend)[0]))
    request.require_variables(layout.leaves)
    require_floats(
        {i: Layout(request.args[i], layout.backend).outline for i in request.positions()}
    )
    return width(layout.types)


def laplacian(operator: Laplacian, f: Any, args: Args, kwargs: Keywords) -> Any:
    (weights, rng), request = args[:2], _request(operator, f, args[2:], kwargs)
    size = _size(operator, request)
    if weights is not None:
        if callable(weights):
            weights = evaluate(weights, request.args, kwargs, operator.backend)
        weights = np.array(weights)
        if weights.ndim != 2 or weights.dtype.kind not in "fiub" or len(weights) != size:
            raise ValueError(
                "weights must be a real matrix with a row for each differentiated number"
            )
    if operator.samples is not None:
        shape = size if weights is None else weights.shape[1], operator.samples
        signs = np.where(rng.random(shape) < 0.5, -1, 1) * operator.samples**-0.5
        weights = signs if weights is None else weights @ signs
    if weights is None:
        return _Sum(operator, size, [unit_rows(size)]).of(request)
    return _Sum(operator, weights.shape[1], [weights.T.__getitem__]).of(request)


def bilaplacian(operator: Bilaplacian, f: Any, args: Args, kwargs: Keywords) -> Any:
    require_order(operator.backend, 4)
    request, samples = _request(operator, f, args[1:], kwargs), operator.samples
    size = _size(operator, request)
    if samples is not None:
        normal = args[0].standard_normal((size, samples)) * (3 * samples) ** -0.25
        return _Sum(operator, samples, [normal.T.__getitem__] * 2).of(request)
    units = unit_rows(size)
    rows: list[Rows] = [lambda lanes: units(lanes // size), lambda lanes: units(lanes % size)]
    return _Sum(operator, size * size, rows).of(request)


@dataclass
class _Sum:
    """Each of `count` terms takes two derivatives along a direction from each of `rows`."""

    operator: Laplacian | Bilaplacian
    count: int
    rows: list[Rows]

    def of(self, request: Request) -> Any:
        backend = one_backend(levels(self.operator.backend)[0])
        function = functools.partial(self._with_result, request.function)
        result, total = flattening.evaluate(backend, function, request.args, request.kwargs)
        value = request.goal.differentiated_result(result)
        return self.operator.arranged(result, conformed(total, value, backend))

    def _with_result(self, f: Any, /, *args: Any, **kwargs: Any) -> Any:
        """On the arrays of the outer backend."""
        operator, request = self.operator, _request(self.operator, f, args, kwargs)
        backend, positions = one_backend(levels(operator.backend)[0]), request.positions()
        inputs = Layout(tuple(args[i] for i in positions), backend)

        def copy(tree: Any) -> Any:
            def leaf(x: Any, _: bool) -> Any:
                return backend.asarray(x) if is_foreign(x, backend) else duplicate(x)

            return Copier(leaf, backend)(tree, False)

        entry = copy((f, args, kwargs))
        result = evaluate(f, args, kwargs, operator.backend)
        outputs = Layout(request.goal.differentiated_result(result), backend)

        def term(*leaves: Any) -> Arrays:
            (f, args, kwargs), n = copy(entry), len(inputs.leaves)
            directions = [inputs.build(leaves[k : k + n]) for k in range(0, len(leaves), n)] * 2
            varied = [args[i] for i in positions]
            fixed = [None if i in positions else x for i, x in enumerate(args)]
            value = functools.partial(_value, operator.has_aux, positions, f, fixed, kwargs)
            found = _along(operator.backend, value, directions, *varied)
            return [*map(backend.asarray, outputs.read(found, "the derivative", is_nested=True))]

        tables = along_each(backend, term, inputs.types, self.count, *self.rows)
        return result, outputs.build([backend.namespace.sum(table, 0) for table in tables])


def _value(
    has_aux: bool, positions: list[int], f: Any, fixed: Any, kwargs: Any, *varied: Any
) -> Any:
    given = dict(zip(positions, varied))
    result = f(*(given.get(i, x) for i, x in enumerate(fixed)), **kwargs)
    return result[0] if has_aux else result


def _along(backend: Any, f: Any, directions: list[Any], *primals: Any) -> Any:
    if not directions:
        return f(*primals)
    below = functools.partial(_along, backend, f, directions[1:])
    return jvp(below, primals, directions[0], backend=levels(backend)[len(directions) == 1])[1]

"""`vmap`, by a backend."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from undertow import trees
from undertow.backends import flattening
from undertow.backends.leaves import NUMBERS, is_foreign
from undertow.backends.protocol import Arrays, Backend
from undertow.backends.templates import Template
from undertow.operators.derived import Args, Keywords
from undertow.operators.foreign.products import one_backend
from undertow.operators.mapping import Map, require_agreement, require_mappable


def vmap(operator: Map, f: Any, args: Args, kwargs: Keywords) -> Any:
    backend = one_backend(operator.backend)
    require_mappable(args, operator.in_axes, "args")
    require_mappable(kwargs, 0, "kwargs")
    return flattening.evaluate(backend, functools.partial(_mapped, operator, f), args, kwargs)


def _branches(tree: Any, axes: Any, path: str) -> Iterator[tuple[Any, int | None, str]]:
    """The subtrees that have one axis each. `axes` is a prefix of the tree."""
    if type(axes) is not tuple:
        yield tree, axes, path
        return
    parts = trees.children(tree)
    if parts is None or parts.keys() != dict(axes).keys():
        raise ValueError(f"the axes that vmap was given for {path} do not match its structure")
    for key, part in parts.items():
        yield from _branches(part, dict(axes)[key], path + trees.step(tree, key))


def _regrown(tree: Any, axes: Any, branches: Iterator[Any]) -> Any:
    if type(axes) is not tuple:
        return next(branches)
    parts = (trees.children(tree) or {}).items()
    return trees.rebuild(tree, {key: _regrown(x, dict(axes)[key], branches) for key, x in parts})


class _Numbers:
    """Those of a tree that have an axis, and the tree with others in their places."""

    def __init__(self, backend: Backend, tree: Any, axes: Any, path: str, takes_all: bool) -> None:
        def is_number(x: Any) -> bool:
            return isinstance(x, (np.ndarray, *NUMBERS)) or is_foreign(x, backend)

        self.tree, self.axes, self.parts = tree, axes, []
        self.found: list[tuple[Any, int | None, str]] = []
        for branch, axis, place in _branches(tree, axes, path):
            emptied = Template.of(branch, is_number) if takes_all or axis is not None else None
            self.parts.append((branch, emptied))
            if emptied is not None:
                pairs = zip(emptied.leaves, emptied.are_varied)
                self.found += [(x, axis, place) for x, is_varied in pairs if is_varied]

    def replaced(self, numbers: Arrays) -> Any:
        given = iter(numbers)
        branches = [
            branch
            if part is None
            else part.template([next(given) if v else x for x, v in zip(*part[1:])])
            for branch, part in self.parts
        ]
        return _regrown(self.tree, self.axes, iter(branches))


def _mapped(operator: Map, f: Any, /, *args: Any, **kwargs: Any) -> Any:
    backend = one_backend(operator.backend)
    xp, results = backend.namespace, list[_Numbers]()
    positional = _Numbers(backend, args, operator.in_axes, "args", False)
    named = _Numbers(backend, kwargs, 0, "kwargs", False)
    batches = []
    for x, axis, path in positional.found + named.found:
        if axis is None or not -np.ndim(x) <= axis < np.ndim(x):
            raise ValueError(
                f"vmap is to map axis {axis} of {path}, which has no such axis. "
                "Pass an array, or give None in in_axes for an argument that is shared"
            )
        batches.append(xp.moveaxis(x, axis, 0))
    lengths = sorted({len(x) for x in batches})
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            f"vmap with {backend!r} needs arrays of one length, which is not 0, but the lengths "
            f"to map over are {lengths}"
        )

    def one(*items: Any) -> Arrays:
        count = len(positional.found)
        result = f(*positional.replaced(items[:count]), **named.replaced(items[count:]))
        results.append(_Numbers(backend, result, operator.out_axes, "the result", True))
        del results[1:-1]
        if len(results) > 1:
            first, last = (each.replaced([...] * len(each.found)) for each in results)
            require_agreement(first, last, "the result")
        return [backend.asarray(x) for x, _, _ in results[-1].found]

    def placed(stack: Any, axis: int | None, path: str) -> Any:
        if axis is not None:
            return xp.moveaxis(stack, 0, normalize_axis_index(axis, stack.ndim))
        if not xp.all((stack == stack[0]) | ((stack != stack) & (stack[0] != stack[0]))):
            raise ValueError(f"out_axes is None for {path}, but it differs between items")
        return stack[0]

    stacks = backend.map(one, batches)
    return results[0].replaced(
        [placed(x, *place[1:]) for x, place in zip(stacks, results[0].found)]
    )

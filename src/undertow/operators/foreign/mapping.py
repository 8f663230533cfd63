"""`vmap`, by a backend."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from undertow import trees
from undertow.backends import flattening
from undertow.backends.leaves import NUMBERS, is_foreign
from undertow.backends.protocol import Arrays, Backend, maps_in_turn
from undertow.backends.templates import Template
from undertow.errors import UnsupportedError
from undertow.operators.derived import Args, Keywords
from undertow.operators.foreign.products import one_backend
from undertow.operators.mapping import (
    Copies,
    Map,
    is_other_array,
    other_array,
    require_agreement,
    require_mappable,
    require_unchanged,
)
from undertow.tracing.locations import user_location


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

        def is_wanted(x: Any) -> bool:
            return is_number(x) or is_other_array(x)

        self.tree, self.axes, self.parts = tree, axes, []
        self.found: list[tuple[Any, int | None, str]] = []
        for branch, axis, place in _branches(tree, axes, path):
            emptied = Template.of(branch, is_wanted) if takes_all or axis is not None else None
            self.parts.append((branch, emptied))
            if emptied is not None:
                pairs = zip(emptied.leaves, emptied.are_varied)
                self.found += [(x, axis, place) for x, is_varied in pairs if is_varied]
        for x, _, place in self.found:
            if not is_number(x):
                raise other_array(x, place)

    def replaced(self, numbers: Arrays) -> Any:
        given = iter(numbers)
        branches = [
            branch
            if part is None
            else part.template([next(given) if v else x for x, v in zip(*part[1:])])
            for branch, part in self.parts
        ]
        return _regrown(self.tree, self.axes, iter(branches))


def _copies(made: Any, original: Any, path: str, seen: set[int]) -> Copies:
    """The containers and objects that were made for one item, and what they hold."""
    if made is original or id(made) in seen or is_foreign(made):
        return []
    seen.add(id(made))
    parts, originals = trees.children(made), trees.children(original) or {}
    found: Copies = [] if parts is None else [(made, parts, path)]
    for key, part in (parts or {}).items():
        found += _copies(part, originals.get(key), path + trees.step(made, key), seen)
    return found


def _stacked_masks(stack: Any, masks: list[Any]) -> Any:
    if all(mask is None for mask in masks):
        return stack
    whole = [np.zeros(stack.shape[1:], bool) if mask is None else mask for mask in masks]
    return np.ma.MaskedArray(stack, np.stack(whole))


def _without_changes(backend: Backend, run: Callable[[], Arrays], arguments: Any) -> Arrays:
    """One call stands for all the items, so it may do no more than fill a cache."""
    for _ in range(2):
        template, leaves = Template.of(arguments, is_foreign)[:2]
        key, stacks = template.key, run()
        after = Template.of(arguments, is_foreign)
        if after.template.key == key and after.is_unchanged(template, leaves):
            return stacks
    raise UnsupportedError(
        f"a mapped function changes an argument that all items share, but {backend!r} calls it "
        "once for all of them",
        'draw random numbers outside, return new values, or use backend="auto"',
        user_location(),
    )


def _mapped(operator: Map, f: Any, /, *args: Any, **kwargs: Any) -> Any:
    backend = one_backend(operator.backend)
    xp, results, masks = backend.namespace, list[_Numbers](), list[list[Any]]()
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
        given = positional.replaced(items[:count]), named.replaced(items[count:])
        copies = _copies(given[0], args, "args", set()) + _copies(given[1], kwargs, "kwargs", set())
        result = f(*given[0], **given[1])
        require_unchanged(f, copies, UnsupportedError)
        results.append(_Numbers(backend, result, operator.out_axes, "the result", True))
        del results[1:-1]
        if len(results) > 1:
            first, last = (each.replaced([...] * len(each.found)) for each in results)
            require_agreement(first, last, "the result")
        numbers = [x for x, _, _ in results[-1].found]
        masks.append([np.ma.getmaskarray(x) if hasattr(x, "mask") else None for x in numbers])
        return [backend.asarray(x) for x in numbers]

    def placed(stack: Any, axis: int | None, path: str) -> Any:
        if axis is not None:
            return xp.moveaxis(stack, 0, normalize_axis_index(axis, stack.ndim))
        if not xp.all((stack == stack[0]) | ((stack != stack) & (stack[0] != stack[0]))):
            raise ValueError(f"out_axes is None for {path}, but it differs between items")
        return stack[0]

    run = functools.partial(backend.map, one, batches)
    stacks = run() if maps_in_turn(backend) else _without_changes(backend, run, (args, kwargs))
    stacks = [_stacked_masks(x, list(column)) for x, column in zip(stacks, zip(*masks))]
    return results[0].replaced(
        [placed(x, *place[1:]) for x, place in zip(stacks, results[0].found)]
    )

"""`vmap`."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from undertow import trees
from undertow.backends.flattening import evaluate
from undertow.backends.leaves import is_foreign
from undertow.backends.protocol import Arrays, Backend, maps_in_turn
from undertow.backends.selection import one_backend
from undertow.backends.templates import Template
from undertow.capture import outlining
from undertow.errors import Location, UnsupportedError
from undertow.library.arrays import along
from undertow.operators.axes import (
    Axes,
    Copies,
    Numbers,
    Visit,
    frozen,
    require_agreement,
    require_mappable,
)
from undertow.operators.derived import Args, Derived, Function, Keywords, Operator
from undertow.runtime.nesting import run_function, visible
from undertow.tracing.locations import user_location
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import call, current, with_hooks
from undertow.tracing.tracers import is_traced, lift, require, wrap, wrap_length
from undertow.transforms.batching.tabulating import LengthsDiffer, tabulated

_UNLIKE = "vmap needs results of one structure, shape and kind of number for all items"


class _Items:
    """The calls of one use of `vmap`, whoever picks the items and stacks the results."""

    def __init__(
        self,
        settings: Map,
        f: Function,
        args: Args,
        kwargs: Keywords,
        backend: Backend | None = None,
    ) -> None:
        self.f, self.out_axes, self.numbers = f, settings.out_axes, Numbers(backend)
        self.arguments = (args, settings.in_axes, "args"), (kwargs, 0, "kwargs")
        self.first: tuple[Any, Any] | None = None  # a result, and the same without its numbers
        self.mapped: list[tuple[Any, int, str]] = []  # each array, with its axis and its path
        for tree, axes, name in self.arguments:
            self.numbers.map(self._note, tree, axes, name, [])
            require_mappable(tree, axes, name)
        if not self.mapped:
            raise ValueError("vmap has no array to map over: check in_axes")
        (first, self.count), *others = [(path, x.shape[axis]) for x, axis, path in self.mapped]
        for path, n in others:
            reason = f"vmap needs one length, but {first} and {path} differ"
            require(n == self.count, ValueError, reason)

    def _note(self, x: Any, axis: int, path: str) -> Any:
        if not -(ndim := getattr(x, "ndim", 0)) <= axis < ndim:
            raise ValueError(
                f"vmap is to map axis {axis} of {path}, which has no such axis. "
                "Pass an array, or give None in in_axes for an argument that is shared"
            )
        self.mapped.append((x, axis, path))
        return x

    def call(self, pick: Visit) -> list[Any]:
        """The numbers in the result for one item."""
        copies: Copies = []
        args, kwargs = (
            self.numbers.map(pick, x, axes, at, copies) for x, axes, at in self.arguments
        )
        result = call(self.f, *args, **kwargs)
        self._require_unchanged(copies)
        result = self.numbers.in_order_of(self.first[0], result) if self.first else result
        found = []

        def take(x: Any, *_: Any) -> Any:
            found.append(x)
            return ...

        rest = self.numbers.map(take, result, 0, "the result")
        self.first = self.first or (result, rest)
        require_agreement(self.first[1], rest, "the result")
        return found

    def _require_unchanged(self, copies: Copies) -> None:
        """What is mapped is taken apart anew for each item, so a change to it has nowhere to go."""
        for copy, parts, path in copies:
            if trees.has_changed(copy, parts):
                code = getattr(self.f, "__code__", None)
                raise (UnsupportedError if self.numbers.backend else CannotStage)(
                    f"a mapped function changes {path}, a {type(copy).__name__} that is mapped",
                    "return the new value, write into the array as in u[...] = new, or pass what "
                    "all items share as an argument of its own, with None in in_axes",
                    Location(code, 0) if code else None,
                )

    def result(self, stack_for: Callable[[Any], Any]) -> Any:
        """`stack_for` is given each number of the first result in turn."""
        backend = self.numbers.backend
        xp = backend.namespace if backend else np

        def placed(x: Any, axis: int | None, path: str) -> Any:
            stack = stack_for(x)
            if axis is None:
                are_same = (stack == stack[0]) | ((stack != stack) & (stack[0] != stack[0]))
                reason = f"out_axes is None for {path}, but it differs between items"
                require(call(xp.all, are_same), ValueError, reason)
                return stack[0]
            if not (axis := normalize_axis_index(axis, stack.ndim)):
                return stack
            moved = call(xp.moveaxis, stack, 0, axis)
            return moved if backend else call(np.copy, moved, order="C")

        assert self.first is not None
        return self.numbers.map(placed, self.first[0], self.out_axes, "the result")


@dataclass(frozen=True)
class Map(Operator):
    order = 0
    in_axes: Axes
    out_axes: Axes

    def inside(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        items = _Items(self, f, _opened(args, self.in_axes), visible(kwargs))
        widths: list[int] = []  # of the first result's numbers, in real parts

        def one(lane: Any) -> tuple[Any, ...]:
            is_first = items.first is None
            leaves = [_real_parts(x) for x in items.call(functools.partial(_item, lane))]
            if is_first:
                widths[:] = map(len, leaves)
            require(widths == [*map(len, leaves)], ValueError, _UNLIKE)
            return tuple(part for parts in leaves for part in parts)

        if not (found := _batched(one, items.count)):
            items.first = None
            found = _looped(one, items.count)
        return items.result(functools.partial(_joined_parts, iter(found)))

    def by_backend(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        return evaluate(functools.partial(self._mapped, f), args, kwargs, self.backend)

    def _mapped(self, f: Function, /, *args: Any, **kwargs: Any) -> Any:
        backend, masks = one_backend(self.backend), list[list[Any]]()
        items = _Items(self, f, args, kwargs, backend)
        if not items.count:
            raise ValueError(f"vmap with {backend!r} needs arrays of one length, which is not 0")

        def one(*rows: Any) -> Arrays:
            given = iter(rows)
            numbers = items.call(lambda *_: next(given))
            masks.append([np.ma.getmaskarray(x) if hasattr(x, "mask") else None for x in numbers])
            return [backend.asarray(x) for x in numbers]

        batches = [backend.namespace.moveaxis(x, axis, 0) for x, axis, _ in items.mapped]
        run = functools.partial(backend.map, one, batches)
        stacks = run() if maps_in_turn(backend) else _without_changes(backend, run, (args, kwargs))
        masked = map(_stacked_masks, stacks, zip(*masks))
        return items.result(lambda _: next(masked))


def _opened(tree: Any, axes: Any) -> Any:
    """Objects that are not mapped stay as they are, so that the function may change them."""
    parts = trees.children(tree) if type(axes) is tuple and isinstance(tree, tuple) else None
    if parts is None or parts.keys() != dict(axes).keys():
        return tree if axes is None else visible(tree)
    return trees.rebuild(tree, {key: _opened(parts[key], each) for key, each in axes})


def _item(lane: Any, x: Any, axis: int, path: str) -> Any:
    if not is_traced(x.shape[axis]) and x.shape[axis] == 0:  # it only shows the results' shapes
        return call(np.sum, x, axis, x.dtype)
    return call(operator.getitem, x, along(axis % x.ndim, lane))


def _real_parts(x: Any) -> list[Any]:
    parts = [call(np.real, x), call(np.imag, x)] if call(np.iscomplexobj, x) else [x]
    return [call(np.copy, part) if isinstance(part, np.ndarray) else part for part in parts]


def _batched(one: Callable[[Any], tuple[Any, ...]], count: Any) -> list[Any] | None:
    """None if the function has effects, whose order only a loop keeps."""
    trace = current()
    if not trace.stages:
        return None

    def at_any_lane() -> tuple[Any, ...]:
        return one(wrap_length(trace.builder.index_param(lift(count))))

    with contextlib.suppress(*outlining.FAILURES, LengthsDiffer):
        closure = outlining.outline("a mapped function", at_any_lane, results=list, may_call=True)
        if not (closure.written or closure.reads_lists or closure.calls_python):
            function = tabulated(closure.function, True, None if is_traced(count) else count)
            operands = [*closure.operands, *([lift(count)] if is_traced(count) else [])]
            return [wrap(x) for x in run_function(function, operands)]
    return None


@with_hooks
def _looped(one: Callable[[Any], tuple[Any, ...]], count: Any) -> list[Any]:
    require(count > 0, ValueError, "vmap needs at least one item for a function with effects")
    first = one(0)
    stacks = [np.empty((count, *np.shape(x)), np.asarray(x).dtype) for x in first]
    _put(stacks, 0, first)
    for lane in range(1, count):
        _put(stacks, lane, one(lane))
    return stacks


def _put(stacks: list[Any], lane: Any, leaves: tuple[Any, ...]) -> None:
    for stack, x in zip(stacks, leaves):
        array = call(np.asarray, x)
        fits = array.ndim + 1 == stack.ndim and np.can_cast(array.dtype, stack.dtype)
        require(fits, ValueError, _UNLIKE)
        for own, wanted in zip(array.shape, stack.shape[1:]):
            require(own == wanted, ValueError, _UNLIKE)
        call(operator.setitem, stack, lane, x)


def _joined_parts(stacks: Iterator[Any], example: Any) -> Any:
    stack = next(stacks)
    if np.result_type(getattr(example, "dtype", example.__class__)).kind == "c":
        real, stack = stack, call(np.empty, stack.shape, np.result_type(stack.dtype, np.complex64))
        call(np.copyto, stack.real, real)
        call(np.copyto, stack.imag, next(stacks))
    return stack


def _stacked_masks(stack: Any, masks: Arrays) -> Any:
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


def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0, *, backend: Any = "auto") -> Any:
    """`f`, applied to each item along an axis of its arguments, with the results stacked.

    `in_axes` is an axis, None for an argument that all items share, or a tuple with one entry
    for each argument. An entry may follow its argument's structure. Keyword arguments are mapped
    along axis 0. The effects are those of a loop over the items.
    """
    return Derived(Map(backend, frozen(in_axes), frozen(out_axes)), f)

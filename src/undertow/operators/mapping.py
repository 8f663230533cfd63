"""`vmap`."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from undertow import trees
from undertow.backends.tools import tool_of
from undertow.capture import outlining
from undertow.errors import Location
from undertow.library.arrays import along
from undertow.operators.derived import Args, Derived, Keywords, Operator
from undertow.runtime.nesting import run_function, visible
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call, current, with_hooks
from undertow.tracing.tracers import is_traced, lift, require, wrap, wrap_length
from undertow.transforms.batching.tabulating import LengthsDiffer, tabulated
from undertow.trees.nodes import is_constant_field, step
from undertow.trees.packings import is_packed_type

_NUMBERS = (np.ndarray, np.number, np.bool_, int, float, complex)
_UNLIKE = "vmap needs results of one structure, shape and kind of number for all items"
Visit = Callable[[Any, int | None, str], Any]
Copies = list[tuple[Any, dict[Any, Any], str]]  # containers and objects, their parts and paths


def _frozen(axes: Any) -> Any:
    """A hashable form: an axis, None, or the pairs of a key and such a form."""
    if axes is None or isinstance(axes, int | np.integer):
        return None if axes is None else int(axes)
    parts = trees.children(axes)
    if parts is None:
        raise TypeError(f"an axis must be an integer or None, not {axes!r}")
    return tuple((key, _frozen(part)) for key, part in parts.items())


def is_other_array(x: Any) -> bool:
    cls = x.__class__
    converts = hasattr(cls, "__array__") and not isinstance(x, np.ndarray | np.generic)
    is_masked = isinstance(x, np.ndarray) and hasattr(cls, "mask")
    return converts or is_masked or is_packed_type(cls) or tool_of(x) is not None


def other_array(x: Any, path: str) -> TypeError:
    return TypeError(f"vmap cannot map {path}, a {x.__class__.__name__}: use a plain NumPy array")


def _is_blank(x: Any) -> bool:
    """Whether it only keeps a place, as the parameters of a layer that has none do."""
    return x is None or (type(x) in (tuple, list, dict) and not x)


def require_mappable(tree: Any, axes: Any, path: str) -> bool:
    """Refuses a collection that every item would get whole. Says whether `tree` holds a number."""
    if axes is None or isinstance(tree := see(tree), str | bytes):
        return False
    if isinstance(tree, _NUMBERS) or is_other_array(tree):
        return True
    parts = trees.children(tree)
    each = dict(axes) if type(axes) is tuple else dict.fromkeys(parts or (), axes)
    found = [
        require_mappable(x, each.get(key), path + step(tree, key))
        for key, x in (parts or {}).items()
        if not is_constant_field(tree, key)
    ]
    if parts is None:
        is_whole = isinstance(tree, Iterable) and not isinstance(tree, Enum)
    else:
        is_plain = type(tree) in (list, tuple) and type(axes) is int and path != "args"
        is_whole = is_plain and not any(found) and not all(map(_is_blank, parts.values()))
    if is_whole:
        raise TypeError(
            f"vmap cannot map {path}, a {tree.__class__.__name__} that holds no array. Pass a "
            "NumPy array, or give None in in_axes for an argument that is shared"
        )
    return any(found)


def _map_axes(visit: Visit, tree: Any, axes: Any, path: str, copies: Copies | None = None) -> Any:
    """`axes` is a prefix of the tree. Whatever is not a number or an array is left as it is."""
    tree = see(tree)
    if axes is not None and is_other_array(tree):
        raise other_array(tree, path)
    parts = None if isinstance(tree, _NUMBERS) else trees.children(tree)
    if type(axes) is tuple and (parts is None or parts.keys() != dict(axes).keys()):
        raise ValueError(f"the axes that vmap was given for {path} do not match its structure")
    if parts is None:
        return visit(tree, axes, path) if isinstance(tree, _NUMBERS) else tree
    each = dict(axes) if type(axes) is tuple else dict.fromkeys(parts, axes)
    mapped = {
        key: x
        if is_constant_field(tree, key)
        else _map_axes(visit, x, each[key], path + step(tree, key), copies)
        for key, x in parts.items()
    }
    if any(mapped[key] is not parts[key] for key in parts):
        current().journal.born(tree := trees.rebuild(tree, mapped))
    if copies is not None and axes is not None:
        copies.append((tree, mapped, path))
    return tree


def _opened(tree: Any, axes: Any) -> Any:
    """Objects that are not mapped stay as they are, so that the function may change them."""
    parts = trees.children(tree) if type(axes) is tuple and isinstance(tree, tuple) else None
    if parts is None or parts.keys() != dict(axes).keys():
        return tree if axes is None else visible(tree)
    return trees.rebuild(tree, {key: _opened(parts[key], each) for key, each in axes})


@dataclass(frozen=True)
class Map(Operator):
    differentiates = False
    in_axes: Any
    out_axes: Any

    def inside(self, f: Any, args: Args, kwargs: Keywords) -> Any:
        args, kwargs = _opened(args, self.in_axes), visible(kwargs)
        count, first = self._count(args, kwargs), list[Any]()

        def one(lane: Any) -> tuple[Any, ...]:
            pick = functools.partial(_item, lane)
            copies: Copies = []
            positional = _map_axes(pick, args, self.in_axes, "args", copies)
            result = call(f, *positional, **_map_axes(pick, kwargs, 0, "kwargs", copies))
            require_unchanged(f, copies, CannotStage)
            result = _in_order_of(first[0], result) if first else result
            leaves: list[list[Any]] = []

            def take(x: Any, *_: Any) -> Any:
                leaves.append(_real_parts(x))
                return ...

            rest = _map_axes(take, result, 0, "the result")
            first[:] = first or [result, rest, [*map(len, leaves)]]
            require_agreement(first[1], rest, "the result")
            require(first[2] == [*map(len, leaves)], ValueError, _UNLIKE)
            return tuple(part for parts in leaves for part in parts)

        if not (found := _batched(one, count)):
            first.clear()
            found = _looped(one, count)
        stacks = iter(found)
        return _map_axes(
            lambda x, axis, path: _placed(x, stacks, axis, path),
            first[0],
            self.out_axes,
            "the result",
        )

    def _count(self, args: Args, kwargs: Keywords) -> Any:
        lengths: dict[str, Any] = {}

        def note(x: Any, axis: int | None, path: str) -> Any:
            if axis is not None:
                if not isinstance(x, np.ndarray) or not -x.ndim <= axis < x.ndim:
                    raise ValueError(
                        f"vmap is to map axis {axis} of {path}, which has no such axis. "
                        "Pass an array, or give None in in_axes for an argument that is shared"
                    )
                lengths[path] = x.shape[axis]
            return x

        for tree, axes, name in ((args, self.in_axes, "args"), (kwargs, 0, "kwargs")):
            _map_axes(note, tree, axes, name)
            require_mappable(tree, axes, name)
        if not lengths:
            raise ValueError("vmap has no array to map over: check in_axes")
        (first, count), *others = lengths.items()
        for path, n in others:
            require(n == count, ValueError, f"vmap needs one length, but {first} and {path} differ")
        return count


def _item(lane: Any, x: Any, axis: int | None, path: str) -> Any:
    if axis is None:
        return x
    if not is_traced(x.shape[axis]) and x.shape[axis] == 0:  # it only shows the results' shapes
        return call(np.sum, x, axis, x.dtype)
    return call(operator.getitem, x, along(axis % x.ndim, lane))


def require_unchanged(f: Any, copies: Copies, stop: Callable[..., BaseException]) -> None:
    """What is mapped is taken apart anew for each item, so a change to it has nowhere to go."""
    for copy, parts, path in copies:
        if trees.has_changed(copy, parts):
            code = getattr(f, "__code__", None)
            raise stop(
                f"a mapped function changes {path}, a {type(copy).__name__} that is mapped",
                "return the new value, write into the array as in u[...] = new, or pass what all "
                "items share as an argument of its own, with None in in_axes",
                Location(code, 0) if code else None,
            )


def _in_order_of(first: Any, tree: Any) -> Any:
    """Results are stacked by position, so keys and attributes take the first item's order."""
    wanted, parts = trees.children(first), trees.children(tree)
    if first is tree or wanted is None or parts is None or wanted.keys() != parts.keys():
        return tree
    ordered = {
        key: parts[key] if is_constant_field(tree, key) else _in_order_of(x, parts[key])
        for key, x in wanted.items()
    }
    return trees.rebuild(tree, ordered) if trees.has_changed(tree, ordered) else tree


def require_agreement(first: Any, other: Any, path: str) -> None:
    """What cannot be stacked is taken from the first item, so the others must agree."""
    if first is other:
        return
    reason = f"{path} differs between items, and vmap can stack only numbers and arrays"
    if isinstance(first, _NUMBERS) and isinstance(other, _NUMBERS):
        return require(call(np.array_equal, first, other), ValueError, reason)
    require(first.__class__ is other.__class__, ValueError, reason)
    parts, others = trees.children(first), trees.children(other)
    if parts is None or others is None:
        return require(first == other, ValueError, reason)
    require(list(parts) == list(others), ValueError, reason)
    for key, part in parts.items():
        require_agreement(part, others[key], path + step(first, key))


def _real_parts(x: Any) -> list[Any]:
    parts = [call(np.real, x), call(np.imag, x)] if call(np.iscomplexobj, x) else [x]
    return [call(np.copy, part) if isinstance(part, np.ndarray) else part for part in parts]


def _batched(one: Callable[[Any], tuple[Any, ...]], count: Any) -> list[Any] | None:
    """None if the function has effects, whose order only a loop keeps."""
    trace = current()
    if trace.is_concrete:
        return None

    def at_any_lane() -> tuple[Any, ...]:
        return one(wrap_length(trace.builder.index_param(lift(count))))

    with contextlib.suppress(*outlining.FAILURES, LengthsDiffer):
        closure = outlining.outline("a mapped function", at_any_lane, results=list)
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


def _placed(example: Any, stacks: Iterator[Any], axis: int | None, path: str) -> Any:
    stack = next(stacks)
    if np.result_type(getattr(example, "dtype", example.__class__)).kind == "c":
        real, stack = stack, call(np.empty, stack.shape, np.result_type(stack.dtype, np.complex64))
        call(np.copyto, stack.real, real)
        call(np.copyto, stack.imag, next(stacks))
    if axis is None:
        is_shared = call(np.all, (stack == stack[0]) | ((stack != stack) & (stack[0] != stack[0])))
        require(is_shared, ValueError, f"out_axes is None for {path}, but it differs between items")
        return stack[0]
    axis = normalize_axis_index(axis, stack.ndim)
    return call(np.copy, call(np.moveaxis, stack, 0, axis), order="C") if axis else stack


def vmap(
    f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, backend: Any = "auto"
) -> Any:
    """`f`, applied to each item along an axis of its arguments, with the results stacked.

    `in_axes` is an axis, None for an argument that all items share, or a tuple with one entry
    for each argument. An entry may follow its argument's structure. Keyword arguments are mapped
    along axis 0. The effects are those of a loop over the items.
    """
    return Derived(Map(backend, _frozen(in_axes), _frozen(out_axes)), f)

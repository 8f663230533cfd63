"""Lists of numbers at the boundary of a staged call, which they cross as arrays."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from undertow import trees
from undertow.ir import memory
from undertow.ir.nodes import TRUE, Effect, Op, Value
from undertow.tracing.ir_lists import IRList, promoted_form
from undertow.tracing.joins import Array, Number
from undertow.tracing.registry import MAKERS
from undertow.tracing.sequences import row
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import current
from undertow.tracing.tracers import NUMBER_TYPES, ArrayTracer, dispatch, lift, wrap, wrap_length
from undertow.trees.packings import Listed

MAKERS[Listed] = lambda packing, parts: (
    list(parts[0].copy())
    if parts[0].ndim > 1
    else [wrap(lift(number), frozenset([packing.kind])) for number in parts[0]]
)


def numbers_in(items: Any, kind: type) -> Any:
    """The items as an array, or None unless they are all numbers of this one type."""
    if kind not in NUMBER_TYPES or set(map(type, items)) != {kind}:
        return None
    try:
        return np.array(items, kind)
    except OverflowError:
        return None


def list_of(array: ArrayTracer, kind: type, container: type) -> IRList:
    """An IR list of an input's elements, which exists from the start of the program."""
    builder = current().builder
    with builder.inside(builder.function):
        items = IRList(container(), [kind(0)])
        length = lift(array.shape[0])
        with builder.nested() as body:
            number = row(array, wrap_length(builder.index_param(length)))
            items.append(wrap(lift(number), frozenset([kind])))
            body.results = [TRUE]
        builder.loop(length, TRUE, [], body, [])
    return items


def _writes(items: IRList) -> list[Op]:
    return [
        op
        for op in current().builder.function.walk()
        if op.primitive.effect is Effect.WRITE and op.operands[0] is items.columns[0]
    ]


def is_changed(items: IRList, fillings: int = 1) -> bool:
    """Whether anything has written to it, besides the operations that first filled it."""
    return items.may_be_written_elsewhere if items.is_row else len(_writes(items)) > fillings


def only_grows(items: IRList) -> bool:
    return not items.is_row and all(op.primitive is memory.append for op in _writes(items))


@dataclasses.dataclass(frozen=True)
class StackedList:
    """A list of run-time length on its way out. Its tangent is a list too."""

    packing: Listed
    array: Any
    originals: tuple[Value, ...] = ()  # the arrays of which its items are copies

    @staticmethod
    def of(items: IRList, kept: int = 0) -> StackedList:
        """The first `kept` items will not be taken from it."""
        form = items.form
        if items.kind is not list:
            raise CannotStage("a tuple of run-time length outlives the call")
        if isinstance(form, Number) and len(form.kinds) == 1:
            return StackedList(Listed(*form.kinds), dispatch(np.array, items))
        if isinstance(form, Array) and form.shape and None not in form.shape:
            originals = tuple(x for op in _writes(items)[kept:] for x in op.operands[1:2])
            return StackedList(Listed(np.ndarray), dispatch(np.array, items), originals)
        raise CannotStage(f"a list of run-time length outlives the call, and each item is {form}")

    def __unpacked__(self) -> tuple[Listed, tuple[Any]]:
        return self.packing, (self.array,)


def with_stacked_lists(x: Any, enclosing: tuple[int, ...] = ()) -> Any:
    """A result in which each list of run-time length is a `StackedList`."""
    x = promoted_form(x) if type(x) is list else x
    if type(x) is IRList:
        return StackedList.of(x)
    parts = None if id(x) in enclosing else trees.children(x)
    stacked = {key: with_stacked_lists(y, (*enclosing, id(x))) for key, y in (parts or {}).items()}
    if parts is None or all(stacked[key] is parts[key] for key in parts):
        return x
    return trees.rebuild(x, stacked)

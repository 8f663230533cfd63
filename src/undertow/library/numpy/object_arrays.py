"""Arrays of objects. They stay real arrays, whose items may be tracers, and NumPy works on them."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from undertow.capture.interpreter import operations
from undertow.tracing.ir_lists import IRList
from undertow.tracing.registry import REGISTRY, Family
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import is_traced
from undertow.trees.nodes import is_object_array
from undertow.trees.overlap import owner_of
from undertow.trees.subclasses import plain_array


def _outline(x: Any) -> Any:
    """Of the same nesting and lengths, with nothing traced in it."""
    x = see(x)
    if type(x) is IRList:
        raise CannotStage("a list of run-time length is put in an array of objects")
    if type(x) in (list, tuple):
        return list(map(_outline, x))
    if isinstance(x, np.ndarray):
        return np.empty([*map(operator.index, x.shape)], bool)
    return None


def _element(x: Any, index: tuple[int, ...]) -> Any:
    """A number that is taken out of an array becomes one of Python's."""
    for depth, k in enumerate(index):
        if isinstance(x := plain_array(see(x)), np.ndarray) and x.dtype != object:
            x = operations.item(x, index[depth:])
            return x if isinstance(x, np.ndarray) else call(call(getattr, x, "item"))
        x = x[k]
    return x


def boxed(x: Any) -> Any:
    """`np.array(x, dtype=object)`"""
    if isinstance(x, np.ndarray) and not x.ndim:
        x = call(call(getattr, x, "item"))
    made = np.empty(np.array(_outline(x), object).shape, object)
    for index in np.ndindex(made.shape):
        made[index] = _element(x, index)
    current().journal.born(made)
    current().holds_tracers(made)
    return made


def _operand(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_operand, x))
    if not is_traced(x := see(x)):
        return x
    return x.require_data("an index of an array of objects") if x.dtype.kind in "biu" else boxed(x)


def _on_objects(target: Any, *args: Any, **kwargs: Any) -> Any:
    trace, values = current(), (*args, *kwargs.values())
    owners = [owner_of(x) for x in values if is_object_array(x)]
    for owner in owners:  # it may be written
        trace.journal.touch(owner)
        trace.holds_tracers(owner)
    named = {name: _operand(x) for name, x in kwargs.items()}
    function = target if callable(target) else target.__get__
    result = trace.python.operate(functools.partial(function, **named), *map(_operand, args))
    for x in result if type(result) in (tuple, list) else [result]:
        if is_object_array(x) and not any(owner_of(x) is owner for owner in owners):
            trace.journal.born(owner_of(x))
            trace.holds_tracers(owner_of(x))
    return see(result)


OBJECTS = Family(is_object_array, _on_objects, runs_user_code=True)
REGISTRY.families.insert(0, OBJECTS)


@OBJECTS.overlay(operator.setitem, np.ndarray.__setitem__)
def store(array: Any, key: Any, value: Any) -> None:
    if not is_object_array(array):
        operations.set_item(array, key, call(np.array, value, array.dtype))
        return
    key, owner = _operand(key), owner_of(array)
    current().journal.touch(owner)
    current().holds_tracers(owner)
    is_one = not np.ndim(np.empty(array.shape, bool)[key]) and key is not ...
    array[key] = value if is_one else boxed(value)


@OBJECTS.overlay(np.nditer)
def iterator(*args: Any, **kwargs: Any) -> Any:
    made = _on_objects(np.nditer, *args, **kwargs)
    current().journal.born(made)
    return made


def _converting(target: Any) -> None:
    @OBJECTS.overlay(target)
    def convert(x: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if dtype is None or np.dtype(dtype) == object:
            return _on_objects(
                target, x if is_object_array(x) else boxed(x), object, *args, **kwargs
            )
        return call(np.array, _as_lists(x), dtype)


def _as_lists(x: Any) -> Any:
    x = x.tolist() if is_object_array(x) else x
    return list(map(_as_lists, x)) if type(x) in (list, tuple) else x


for _target in (np.array, np.asarray, np.asanyarray, np.ndarray.astype, np.astype):
    _converting(_target)

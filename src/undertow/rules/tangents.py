"""Tangents in the form that rules take and give, and the checks on what they give."""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from undertow import trees
from undertow.rules.black_boxes.runs import Alias, Numbers, Run, Slot, is_close, is_float, zero_like
from undertow.trees.leaves import as_numpy, describe
from undertow.trees.structure import MISSING, Mismatch, Structure

SAME_VALUE = 1e-5  # loose, as a solver may stop elsewhere when it also carries tangents


def _tangent(structure: Structure, numbers: Numbers, primals: Sequence[Any]) -> Any:
    def of_leaf(k: int) -> Any:
        x = primals[k]
        if k in numbers:
            return np.array(numbers[k]) if type(x) is np.ndarray else type(x)(numbers[k])
        if type(x) is Alias:  # its cotangent comes as that of the argument
            return _tangent(x.structure, {}, primals)
        if is_float(x):
            return zero_like(x)
        leaves: list[Any] = []  # of an object that was passed whole, being constant
        whole = Structure.of(x, leaves) if trees.is_object(x) else Structure()
        return whole.tangent(map(zero_like, leaves))

    return structure.tangent(map(of_leaf, structure.places()))


def of_inputs(run: Run, numbers: Numbers, slot: Slot | None = None) -> Any:
    """For one argument, or for all the positional ones. Other leaves get zeros."""
    return _tangent(
        run.call.args if slot is None else run.call.arguments[slot], numbers, run.inputs
    )


def of_outputs(run: Run, numbers: Numbers) -> Any:
    return _tangent(run.structure, numbers, run.outputs)


def read_outputs(run: Run, given: Sequence[Any], what: str = "tangent") -> Numbers:
    numbers: Numbers = {}
    names = ["the result", *map(run.call.box.label, run.call.written)]
    for structure, x, name in zip((run.structure.parts or {}).values(), given, names):
        numbers |= _read(run, structure, x, f"the {what} of {name}", run.outputs, run.floats())
    return numbers


def read_inputs(run: Run, given: Mapping[Slot, Any], wanted: Collection[int]) -> Numbers:
    numbers: Numbers = {}
    for slot in dict.fromkeys(run.call.slots[k] for k in wanted):
        what = f"the cotangent of {run.call.box.label(slot)}"
        numbers |= _read(run, run.call.arguments[slot], given[slot], what, run.inputs, wanted)
    return numbers


def _read(
    run: Run,
    structure: Structure,
    given: Any,
    what: str,
    primals: Sequence[Any],
    wanted: Collection[int],
) -> Numbers:
    """None is zero, and is left out."""
    try:
        return {
            k: _converted(run, as_numpy(x), primals[k], path)
            for k, path, x in structure.align(given, what)
            if k in wanted and x is not None
        }
    except Mismatch as mismatch:
        run.refuse(
            f"in the rule for {run.name}, {mismatch}",
            "give each number the structure, shape and precision of its primal",
        )


def _converted(run: Run, given: Any, primal: Any, path: str) -> Any:
    like = np.asarray(primal)
    array = np.asarray(given if isinstance(given, np.ndarray | np.generic | float | int) else None)
    if array.dtype.kind not in "fiu" or array.shape != like.shape:
        wanted = f"a real array of shape {like.shape}" if like.ndim else "a real number"
        found = "missing" if given is MISSING else describe(given)
        raise Mismatch(f"{path} must be {wanted}, but it is {found}")
    if array.dtype.kind == "f" and array.itemsize < like.itemsize:
        floats = filter(is_float, (*run.inputs, *run.outputs))
        if all(np.result_type(x) != array.dtype for x in floats):
            raise Mismatch(f"{path} must be {like.dtype}, but it was narrowed to {array.dtype}")
    array = np.array(array, like.dtype, order="C")
    return array if type(primal) is np.ndarray else array[()]


def require_places(run: Run, leaves: Collection[int], by_keyword: bool) -> None:
    """Each differentiated leaf must have a place in the tangents that the rule deals in."""
    for k in leaves:
        if k not in run.call.places or not (by_keyword or isinstance(run.call.slots[k], int)):
            run.refuse(
                f"{run.call.label(k)} of {run.name} depends on what you are differentiating, "
                "but its rule has no tangent for it",
                "pass it as a positional argument, or through undertow.stop_gradient",
            )


def require_same_value(run: Run, outputs: Sequence[Any]) -> None:
    """A derivative that is worked out later must be that of the value already used."""
    if _has_value(run, outputs):
        return
    # A value that is small beside the arguments may be rounding alone, or its state has changed.
    if _has_value(run, outputs, floor=max(1.0, _largest(run.inputs))):
        if _has_value(run, run.again(functools.partial(run.call.box.forward, copy.copy(run)))):
            return
    run.refuse(
        f"the rule for {run.name} gives another value than the function gave for the same "
        "arguments",
        "make the two compute the same thing. If the function is random, or reads state that "
        "changes, pass it the generator or those numbers, or write a vjp rule, which runs once",
    )


def _has_value(run: Run, outputs: Sequence[Any], floor: float = 0.0) -> bool:
    found = read_outputs(run, outputs, "value")
    return all(
        j in found and is_close(run.outputs[j], found[j], SAME_VALUE, floor) for j in run.floats()
    )


def _largest(leaves: Sequence[Any]) -> float:
    """A result that cancels to zero keeps the rounding errors of its terms."""
    sizes = (np.max(np.abs(x), initial=0, where=np.isfinite(x)) for x in leaves if is_float(x))
    return float(max(sizes, default=0))

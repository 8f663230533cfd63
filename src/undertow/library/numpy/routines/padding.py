"""`np.pad`."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.library.arrays import (
    along,
    as_length,
    empty,
    to_array,
    to_axis,
    unwrapped,
    with_unknown_layout,
)
from undertow.library.edges import unless_at_edge
from undertow.library.numpy import ranges
from undertow.library.numpy.creation import without_gradient
from undertow.library.numpy.indexing import arange
from undertow.library.numpy.ufuncs import choose
from undertow.library.samples import MATRIX, SHORT, VECTOR
from undertow.tracing.registry import Case, overlay
from undertow.tracing.tracers import is_traced, require

_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
# Each mode's own keyword, and its default.
_SETTINGS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "linear_ramp": {"end_values": 0},
    "empty": {},
    "edge": {},
    "wrap": {},
    **{mode: {"reflect_type": "even"} for mode in ("reflect", "symmetric")},
    **{mode: {"stat_length": None} for mode in _STATISTICS},
}


def _is_sequence(x: Any) -> bool:
    return isinstance(x, list | tuple) or np.ndim(x) > 0


def _pairs(x: Any, ndim: int) -> list[Any]:
    """For each axis, the setting before it and the one after."""

    def items(y: Any, count: int) -> list[Any]:
        found = list(y) if _is_sequence(y) else [unwrapped(y)]
        require(len(found) in (1, count), ValueError, "the settings do not match the axes")
        return found * count if len(found) == 1 else found

    is_nested = _is_sequence(x) and _is_sequence(x[0])
    return [items(row, 2) for row in items(x if is_nested else [x], ndim)]


def _mirrored(inside: Any, places: Any, repeats_edge: bool, is_odd: bool) -> Any:
    n = inside.shape[0]
    period = 2 * n if repeats_edge else np.maximum(2 * n - 2, 1)
    phase = places % period
    values = inside[np.where(phase < n, phase, period - phase - repeats_edge)]
    if not is_odd:
        return values
    column = (..., *[None] * (inside.ndim - 1))
    is_before = places < 0
    beyond = np.where(is_before, -places - 1, places - n)
    reflections = (beyond // np.maximum(n - 1 + repeats_edge, 1) + 1)[column]
    edge, far = (choose(is_before[column], inside[i], inside[j]) for i, j in ((0, -1), (-1, 0)))
    drift = choose(reflections > 1, (reflections // 2 * 2) * (edge - far), 0)
    return choose(reflections % 2 == 1, 2 * edge - values, values) + drift


def _border(inside: Any, width: Any, is_after: bool, mode: str, setting: Any) -> Any:
    """What goes before or after the first axis."""
    n, edge = inside.shape[0], inside[-1 if is_after else 0]
    if mode == "edge":
        return edge
    if mode == "linear_ramp":
        ramp = ranges.linspace(setting, edge, width, endpoint=False, dtype=inside.dtype)
        return ramp[::-1] if is_after else ramp
    if mode in _STATISTICS:
        count = n if setting is None else np.minimum(setting, n)
        value = _STATISTICS[mode](inside[n - count :] if is_after else inside[:count], axis=0)
        return value if inside.dtype.kind == "f" else np.rint(value)
    places = arange(width) + (n if is_after else -width)
    if mode == "wrap":
        return inside[places % n]
    return _mirrored(inside, places, mode == "symmetric", setting == "odd")


@overlay(
    np.pad,
    cases=[
        Case(MATRIX, ((1, 0), (2, 1)), constant_values=(0.3, -1.4)),
        Case(MATRIX, 1, "edge"),
        Case(SHORT, (4, 1), "wrap"),
        Case(SHORT, (5, 2), "reflect"),
        Case(SHORT, (1, 7), "symmetric", reflect_type="odd"),
        Case(SHORT, 2, "linear_ramp", end_values=0.9),
        Case(VECTOR, 1, "mean", stat_length=2),
    ],
)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    if callable(mode):
        return NotImplemented
    require(mode in _SETTINGS, ValueError, f"mode {mode!r} is not supported")
    require(set(options) <= set(_SETTINGS[mode]), ValueError, "unsupported keyword arguments")
    array = to_array(array)
    if isinstance(pad_width, dict):
        given = {to_axis(axis, array.ndim): width for axis, width in pad_width.items()}
        pad_width = [_pairs(given.get(axis, 0), 1)[0] for axis in range(array.ndim)]
    widths = [[as_length(n) for n in pair] for pair in _pairs(pad_width, array.ndim)]
    (setting,) = {**_SETTINGS[mode], **options}.values() or [0]
    out = empty([n + sum(pair) for n, pair in zip(array.shape, widths)], array.dtype)
    centre = [slice(before, before + n) for n, (before, _) in zip(array.shape, widths)]
    out[(*centre, ...)] = array
    if mode in ("constant", "empty") and not options:
        return with_unknown_layout(out, array)
    for axis, settings in enumerate(_pairs(setting, array.ndim)):
        lines = np.moveaxis(out[(*along(axis, slice(None)), *centre[axis + 1 :])], axis, 0)
        sides = lines[: centre[axis].start], lines[centre[axis].stop :]
        for is_after, (side, width, value) in enumerate(zip(sides, widths[axis], settings)):
            if is_traced(width) or width:
                if mode != "constant":
                    require(array.shape[axis] > 0, ValueError, "cannot extend an empty axis")
                    value = _border(lines[centre[axis]], width, bool(is_after), mode, value)
                side[...] = value
    out = with_unknown_layout(out, array)
    if options.get("reflect_type") != "odd" or array.dtype.kind != "f":
        return out
    is_ordinary = ~np.any(np.isinf(without_gradient(array)))  # NumPy reflects its own reflections
    return unless_at_edge(is_ordinary, out, np.pad, array, widths, mode, **options)

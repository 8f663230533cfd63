"""Translates between the user's parameters and the flat vector that SciPy works on."""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import undertow as ut

# An annotation is read as text, which is all there is of a postponed one.
_FLOATS = re.compile(r"\b((float|complex)(\d*|ing)|double|single|inexact|Real)\b")
_SETTINGS = re.compile(r"\b(u?int(\d*|[_cp])|(signed|unsigned)?integer|Integral|bool|Literal)\b")
_SHAPE = re.compile(r"(?<=ndarray\[)tuple\[.*?\]")


def _is_integral(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return x.dtype.kind in "iu"
    return isinstance(x, int | np.integer) and not isinstance(x, bool | enum.Enum)


def _is_numbers(x: Any) -> bool:
    """Whether this is an array written out as lists or tuples."""
    if type(x) not in (list, tuple) or not x:
        return False
    if all(isinstance(item, int | float | complex | np.number) for item in x):
        return True
    return all(map(_is_numbers, x)) and len({np.shape(row) for row in x}) == 1


def _with_floats(x: Any, field: dataclasses.Field[Any] | None = None) -> Any:
    """An object's integers are settings, except in a dataclass, where their `field` decides."""
    if _is_integral(x) and (field is None or _holds_floats(field)):
        return x.astype(float) if isinstance(x, np.ndarray) else float(x)
    if isinstance(x, tuple | list):
        return getattr(x, "_make", type(x))(_with_floats(item, field) for item in x)
    if isinstance(x, dict):
        x = copy.copy(x)
        for key, item in x.items():
            x[key] = _with_floats(item, field)
    elif dataclasses.is_dataclass(x) and not isinstance(x, type):
        x = copy.copy(x)
        for own in dataclasses.fields(x):
            if hasattr(x, own.name) and not _is_constant(own):
                object.__setattr__(x, own.name, _with_floats(getattr(x, own.name), own))
    return x


def _is_constant(field: dataclasses.Field[Any]) -> bool:
    return bool(ut.constant_field().metadata.keys() <= field.metadata.keys())


def _holds_floats(field: dataclasses.Field[Any]) -> bool:
    declared = field.type.__name__ if type(field.type) is type else str(field.type)
    floats, settings = (bool(x.search(_SHAPE.sub("", declared))) for x in (_FLOATS, _SETTINGS))
    if floats == settings:
        raise TypeError(
            f"the start value has integers in the field {field.name!r}, whose type {declared} does "
            "not say whether to optimise them. Write them as floats if so. If not, declare "
            "integers, as in NDArray[np.int64], or use undertow.constant_field()"
        )
    return floats


def flattened(tree: Any) -> Any:
    return tree.ravel() if type(tree) is np.ndarray and tree.dtype == float else ut.ravel(tree)[0]


def _as_vector(tree: Any) -> Any:
    return ut.ravel(tree)[0]


class Parameters:
    """`start` is the start value as a vector, and `unravel` gives a vector its structure."""

    def __init__(self, start: Any) -> None:
        self.example = _with_floats(np.array(start) if _is_numbers(start) else start)
        vector, self.unravel = ut.ravel(self.example)
        if not vector.size:
            raise TypeError(
                f"the start value, a {type(start).__name__}, holds no floats to optimise. "
                "An object's integer attributes count as settings: write 1.0 for 1"
            )
        self.start = vector.astype(float)
        if type(self.example) is np.ndarray and self.example.dtype == float:
            shape = self.example.shape  # a short cut, which other backends can trace too
            self.unravel = lambda vector: vector.reshape(shape).copy()

    def tangent(self, vector: Any) -> Any:
        return ut.ravel(ut.zero_tangent(self.example))[1](vector)

    def in_order(self, tangent: Any) -> Any:
        """A user's gradient as a vector. It may be one already, or have its keys in any order."""
        if isinstance(tangent, np.ndarray) or np.isscalar(tangent) or _is_numbers(tangent):
            return np.asarray(tangent, float).ravel()
        return ut.jvp(_as_vector, (self.example,), (_with_floats(tangent),))[1]

    def on_vectors(self, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`f` as a function of the vector alone."""
        unravel = self.unravel

        @functools.wraps(f, assigned=(), updated=())
        def flat(vector: Any) -> Any:
            return f(unravel(vector), *args, **kwargs)

        return flat

    def limits(self, bounds: Mapping[Any, Any]) -> tuple[Any, Any]:
        """The lower and upper vectors, from pairs that are named like the parameters."""
        lower, upper = (np.full(self.start.size, limit) for limit in (-np.inf, np.inf))

        def visit(positions: Any, wanted: Any, path: str) -> None:
            if isinstance(wanted, Mapping):
                for key, part in wanted.items():
                    visit(_entry(positions, key, path), part, f"{path}[{key!r}]")
                return
            if not isinstance(wanted, tuple | list) or len(wanted) != 2:
                raise TypeError(f"{path} must be a pair (min, max), not {wanted!r}")
            where = ut.ravel(positions)[0].astype(int)
            if not where.size:
                raise ValueError(f"{path} bounds something that is not optimised")
            if isinstance(positions, np.ndarray) and positions.size == where.size:
                where = where.reshape(positions.shape)
            for vector, limit in zip((lower, upper), wanted):
                if limit is not None:
                    vector[where] = limit

        visit(self.unravel(np.arange(self.start.size, dtype=float)), bounds, "bounds")
        return lower, upper


def _entry(tree: Any, key: Any, path: str) -> Any:
    try:
        is_item = isinstance(tree, Mapping) or not isinstance(key, str)
        return tree[key] if is_item else getattr(tree, key)
    except (LookupError, AttributeError, TypeError):
        raise ValueError(f"{path} names {key!r}, which the parameters do not have") from None

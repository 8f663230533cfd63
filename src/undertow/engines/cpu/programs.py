"""Finds a compiled program on disk by its captured IR, so that no pass has to run.

An entry cannot hold the user's lines, the Python functions that the program calls, or its tables.
It numbers them in the order that the IR names them, and gets this process's own when it is loaded.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import pickle
import sys
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeVar

import numpy as np
import scipy

from undertow import errors
from undertow.engines.cpu import cache, engine, jit
from undertow.engines.cpu.products.planning import most_terms
from undertow.errors import Location
from undertow.ir import control
from undertow.ir.calls import Callee
from undertow.ir.fingerprint import fingerprint
from undertow.ir.nodes import PRIMITIVES, Block, Function, Primitive, Value
from undertow.ir.subroutines import Subroutine

_Notes = TypeVar("_Notes")
_KNOWN_CODE = ("undertow", "numpy", "scipy", "builtins", "functools", "copyreg")
_CANNOT_PICKLE = pickle.PicklingError, TypeError, AttributeError, RecursionError


@functools.cache
def _sources() -> bytes | None:
    """A digest of undertow. None if its files may no longer be what this process is running."""
    digest = hashlib.sha256()
    with contextlib.suppress(OSError):
        for path in sorted(Path(errors.__file__).parent.rglob("*.*")):
            if path.suffix in (".py", ".ll"):
                digest.update(hashlib.sha256(path.read_bytes()).digest())
                if path.stat().st_ctime > errors.IMPORTED_AT:
                    return None
        return digest.digest() if digest.digest() != hashlib.sha256().digest() else None
    return None


class _Foreign:
    """The objects of this process that a program names, each with its number."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.numbers: dict[Hashable, int] = {}

    def add(self, x: Any) -> int:
        if self.number(x) is None:
            self.numbers[x if isinstance(x, Location) else id(x)] = len(self.objects)
            self.objects.append(x)
        return self.number(x)  # type: ignore[return-value]

    def number(self, x: Any) -> int | None:
        return self.numbers.get(x if isinstance(x, Location) else id(x))


class _Storing(pickle.Pickler):
    def __init__(self, foreign: _Foreign) -> None:
        super().__init__(file := io.BytesIO())
        self.file, self.foreign = file, foreign

    def dumps(self, x: Any) -> bytes:
        self.dump(x)
        return self.file.getvalue()

    def persistent_id(self, x: Any) -> Any:
        if type(x) is Primitive and PRIMITIVES.get(x.name) is x:
            return x.name
        if (number := self.foreign.number(x)) is not None:
            return number
        if isinstance(x, FunctionType | BuiltinFunctionType | type):
            is_known = str(x.__module__).partition(".")[0] in _KNOWN_CODE
        else:
            is_known = not isinstance(x, Location | Callee | Value | Primitive)
        if not is_known:  # its name would not say what it does
            raise pickle.PicklingError
        return None


class _Describing(_Storing):
    """Writes all that the passes can see. Equal programs give equal bytes."""

    def __init__(self, foreign: _Foreign) -> None:
        super().__init__(foreign)
        self.fast, self.callees = True, dict[Subroutine, int]()  # no memo, which goes by identity

    def persistent_id(self, x: Any) -> Any:
        if type(x) in (tuple, str, int, bool, bytes):
            return None
        if type(x) is Value and x.constant is not None:
            return x.dtype.str, x.constant.tobytes()
        if type(x) is Block:
            return self.function(x)
        if type(x) is Subroutine:
            if x in self.callees:
                return "again", self.callees[x]
            self.callees[x] = len(self.callees)
            return x.body, x.tangents and x.tangents[:2]
        if isinstance(x, Callee):  # one that a pass derives from it is not stored
            return self.foreign.add(x), x.is_python, x.has_doubts
        return None if type(x) is np.ndarray else super().persistent_id(x)

    def function(self, function: Function) -> Any:
        ops, foreign = list(function.walk()), self.foreign
        for op in ops:
            if op.primitive is control.python:
                foreign.add(op.attributes["function"])
            for x in op.attributes.values():
                if type(x) is np.ndarray:
                    foreign.add(x)
        lines = [op.location and foreign.add(op.location) for op in ops]
        bounds = [x.bounds for x in (*function.params, *(y for op in ops for y in op.results))]
        return fingerprint(function), tuple(lines), tuple(bounds)


class _Loading(pickle.Unpickler):
    foreign: _Foreign

    def persistent_load(self, name: Any) -> Any:
        return PRIMITIVES[name] if isinstance(name, str) else self.foreign.objects[name]


def _recipe(source: Any, foreign: _Foreign) -> bytes | None:
    if cache.folder() is None or (sources := _sources()) is None:
        return None
    setting = sources, jit.toolchain(), most_terms(), sys.version, np.__version__, scipy.__version__
    with contextlib.suppress(*_CANNOT_PICKLE):
        return _Describing(foreign).dumps((setting, source))
    return None


def compile_program(
    source: Any,
    lower: Callable[[], tuple[Function, Sequence[bool], _Notes]],
    is_observed: bool,
) -> tuple[Callable[..., Sequence[Any]], _Notes]:
    """`lower` gives the function, which of its arrays are in C order, and notes to keep with it.

    All three have to follow from `source`, which holds functions, options and nothing else.
    """
    foreign = _Foreign()
    recipe = _recipe((source, is_observed), foreign)
    if recipe and (stored := cache.find(recipe)):
        with contextlib.suppress(KeyError):  # a primitive whose module a pass would import
            loading = _Loading(io.BytesIO(stored))
            loading.foreign = foreign
            image, notes = loading.load()
            return image.load(), notes
    function, contiguous, notes = lower()

    def keep(image: engine.Image) -> None:
        with contextlib.suppress(*_CANNOT_PICKLE):
            if recipe:
                cache.keep(recipe, _Storing(foreign).dumps((image, notes)))

    return engine.compile_function(function, contiguous, is_observed, keep), notes

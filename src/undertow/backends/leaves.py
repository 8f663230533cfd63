"""Trees whose leaves may be another tool's arrays. A complex number is one leaf here."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import itertools
import random
import sys
from collections.abc import Callable
from types import FunctionType, MethodType, NoneType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from undertow import trees
from undertow.backends.protocol import Arrays, Backend
from undertow.backends.tools import is_tracer, tool_of
from undertow.errors import UnsupportedError, is_installed, is_ours
from undertow.trees.floats import require_zeros
from undertow.trees.packings import is_packed_type
from undertow.trees.reach import Walk
from undertow.trees.structure import Entries, Flattener, Structure, parts_of

Test = Callable[[Any], bool]
Convert = Callable[[Any, bool], Any]  # of a leaf, and whether it is varied
_NEVER_OPENED = frozenset([np.ndarray, np.float64, float, int, bool, str, NoneType, FunctionType])
_ALWAYS_OPENED = frozenset([tuple, list, dict, functools.partial])


def is_foreign(x: Any, backend: Backend | None = None) -> bool:
    if type(x) in _NEVER_OPENED or type(x) in _ALWAYS_OPENED:
        return False
    return tool_of(x) is not None or (backend is not None and isinstance(x, backend.array_types))


def is_inexact(x: Any) -> bool:
    """Of a Python or NumPy value."""
    is_array = isinstance(x, np.ndarray)
    return x.dtype.kind in "fc" if is_array else isinstance(x, float | complex | np.inexact)


def is_plain_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype.kind in "biufc"


def is_masked(x: Any) -> bool:
    """Whether this is an array with entries that a plain copy would unmask."""
    return isinstance(x, np.ndarray) and hasattr(x, "_mask") and bool(np.ma.is_masked(x))


def is_generator(x: Any) -> bool:
    if isinstance(x, random.Random):
        return True
    module = sys.modules.get("numpy.random")  # reading `np.random` would import it
    kinds = (module.Generator, module.RandomState, module.BitGenerator) if module else ()
    return isinstance(x, kinds)


def duplicate(x: Any) -> Any:
    """A copy of a leaf, if a call could change it."""
    if isinstance(x, np.ndarray):
        return x.copy(order="K")
    if type(x) in _NEVER_OPENED:
        return x
    if is_generator(x) and not isinstance(x, random.SystemRandom):
        return copy.deepcopy(x)
    if type(x) in (set, bytearray, collections.deque) or is_packed_type(type(x)):
        return x.copy()
    return x


def unbound(
    f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The same call, with what a `functools.partial` binds among its arguments."""
    while type(f) is functools.partial:
        f, args, kwargs = f.func, (*f.args, *args), {**f.keywords, **kwargs}
    return f, args, kwargs


@functools.lru_cache(maxsize=1024)
def _is_private(cls: type) -> bool:
    """A library's object, or one that holds a resource, is not ours to copy."""
    if dataclasses.is_dataclass(cls) or issubclass(cls, tuple | list | dict | SimpleNamespace):
        return False
    modules = {base.__module__ for base in cls.__mro__} - {"builtins", "abc", "typing"}
    files = [getattr(sys.modules.get(name), "__file__", None) or "" for name in modules]
    return hasattr(cls, "__del__") or any(is_installed(x) or is_ours(x) for x in files)


def rebuildable(x: Any) -> Any:
    """A tuple of a class written in C, such as the result of `torch.max`, gets a stand-in."""
    cls: Any = type(x)
    if cls is tuple or not issubclass(cls, tuple) or trees.is_python_class(cls):
        return x
    return tuple.__new__(_stand_in_class(cls), x)


@functools.lru_cache(maxsize=1024)
def _stand_in_class(cls: type) -> Any:
    names = getattr(cls, "__match_args__", None)
    return collections.namedtuple(cls.__name__, names) if names else tuple


class Leaves(Flattener):
    """Those of trees, as a backend sees them.

    Varied leaves come in the order of `Structure.of`. What is not varied is taken once, however
    often it occurs. A library's object is opened only if something in it `is_wanted`.
    """

    def __init__(self, backend: Backend | None = None, is_wanted: Test | None = None) -> None:
        super().__init__([])
        self.backend, self.is_wanted = backend, is_wanted
        self.are_varied: list[bool] = []
        self.nodes: list[tuple[Any, Structure]] = []  # each container or object

    def take(self, x: Any, is_varied: bool = True) -> Structure:
        if type(x) in _NEVER_OPENED and (is_varied or type(x) is not np.ndarray):
            return self.leaf(x, is_varied)
        if (found := self.again(x, not is_varied)) is None:
            found = self._visit(x, is_varied)
            if not is_varied:
                self.known[id(x)] = x, found
        return found

    def leaf(self, x: Any, is_varied: bool = True, cls: type | None = None) -> Structure:
        self.leaves.append(x)
        self.are_varied.append(is_varied)
        return Structure(len(self.leaves) - 1)

    def _visit(self, x: Any, is_varied: bool) -> Structure:
        cls: Any = type(x)
        if cls is np.ndarray or is_foreign(x, self.backend):
            return self.leaf(x, is_varied)
        if cls is MethodType:
            return self._method(x)
        if is_varied and cls not in _ALWAYS_OPENED and is_packed_type(cls):
            return self._packed(x)
        if (parts := trees.children(x) if is_varied else parts_of(x)) is None:
            return self.leaf(x, is_varied)
        is_private = cls not in _ALWAYS_OPENED and _is_private(cls)
        if is_private and not (is_varied and self._holds_wanted(x)):
            return self.leaf(x, False)
        self.nodes.append((x, node := self.node(rebuildable(x), parts, is_varied, not is_varied)))
        return node

    def _method(self, x: MethodType) -> Structure:
        """Its object may be written to as well. A tool gets it as its author made it."""
        owner = self.again(x.__self__)
        is_copied = self.backend is not None and not self.backend.array_types
        if owner is None and (is_copied or id(x.__self__) in self.known):
            owner = self.take(x.__self__, False)
        if owner is None:
            return self.leaf(x, False)
        parts = {"__func__": self.leaf(x.__func__, False), "__self__": owner}
        return Structure(None, MethodType, parts)

    def _packed(self, x: Any) -> Structure:
        if self.is_wanted or not Structure.of(x, []).has_leaves:
            return self.leaf(x, True)
        if self.backend is not None and "sparse" in self.backend.unsupported:
            raise UnsupportedError(
                f"{self.backend!r} has no type for a {type(x).__name__}",
                'pass its numbers as an array, or use backend="auto" or "finite"',
            )
        return self.packed(*trees.unpack(x))  # type: ignore[misc]

    def _holds_wanted(self, x: Any) -> bool:
        def is_number(y: Any) -> bool:
            return is_inexact(y) or is_foreign(y, self.backend) or is_packed_type(type(y))

        walk = Walk(x, with_values=True, parts=lambda y: (trees.children(y) or {}).values())
        return bool(walk.finds(self.is_wanted or is_number))

    def mapped(self, function: Convert) -> list[Any]:
        return list(map(function, self.leaves, self.are_varied))

    def copy(self, function: Convert, tree: Any, is_varied: bool = False) -> Any:
        """With `function` of each leaf in its place."""
        return self.take(tree, is_varied).build(self.mapped(function))


def copy_of(tree: Any, backend: Backend | None = None) -> Any:
    """A copy of all that a call might change, in which shared objects are still shared."""
    return Leaves(backend).copy(lambda x, _: duplicate(x), tree)


def leaves_of(tree: Any, is_varied: bool = False, backend: Backend | None = None) -> list[Any]:
    """With `is_varied`, only those outside constant fields, as often as they occur."""
    (flat := Leaves(backend)).take(tree, is_varied)
    return list(itertools.compress(flat.leaves, flat.are_varied)) if is_varied else flat.leaves


class LeafType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    kind: type  # ndarray, or the type of a scalar

    def cast(self, array: Any) -> Any:
        """A new value of this type."""
        array = np.array(array, self.dtype, order="C")
        return array if self.kind is np.ndarray else self.kind(array[()])


class Layout:
    """The differentiable leaves of a tree, and the way between its tangents and lists."""

    def __init__(self, tree: Any, backend: Backend) -> None:
        self.backend = backend
        self.leaves: list[Any] = []
        self.types: list[LeafType] = []
        self.chosen: list[bool] = []  # for each varied leaf, whether it is among `leaves`
        self._structure = (flat := Leaves(backend)).take(tree)
        self._outlines, self._are_varied = flat.mapped(self._note), flat.are_varied

    @property
    def outline(self) -> Any:
        """The tree, with NumPy's types."""
        return self._structure.build(self._outlines)

    @functools.cached_property
    def structure(self) -> Structure:
        """Real arrays stand for all the leaves, so that a tangent's pass through as they are."""
        blanks = list(map(_real_blank, self._outlines, self._are_varied))
        return Structure.of(self._structure.build(blanks), [])

    def _note(self, x: Any, is_varied: bool) -> Any:
        if not is_varied:
            return x
        x = outline = trees.harmless_array(x)
        if is_foreign(x, self.backend):
            shape, dtype = self.backend.type_of(x)
            outline = _zeros(shape, dtype) if shape else _zeros(shape, dtype)[()]
        self.chosen.append(is_inexact(outline))
        if self.chosen[-1]:
            kind = np.ndarray if isinstance(outline, np.ndarray) else type(outline)
            if not issubclass(kind, np.ndarray | np.generic):
                kind = float if issubclass(kind, float) else complex
            self.leaves.append(x)
            self.types.append(LeafType(np.shape(outline), np.result_type(outline), kind))
        return outline

    def read(
        self, tangent: Any, name: str, is_nested: bool = False, is_direction: bool = False
    ) -> list[Any]:
        """The leaves of a tangent, checked, as NumPy arrays unless they are the backend's own."""
        leaves = []
        strays: Entries | None = [] if is_direction else None
        given = self.structure.read(tangent, name, strays)
        for (path, x), wanted in zip(given, self.types, strict=True):
            if is_nested and is_foreign(x, self.backend):
                shape, dtype = self.backend.type_of(x)
            else:
                x = np.asarray(x if trees.children(x) is None or wanted.shape else None)
                shape, dtype = x.shape, x.dtype
            if shape != wanted.shape or dtype.kind not in "fiu" + wanted.dtype.kind:
                kind = "complex" if wanted.dtype.kind == "c" else "real"
                what = f"array of shape {wanted.shape}" if wanted.kind is np.ndarray else "number"
                found = "no array" if dtype.kind == "O" else f"{dtype} of shape {shape}"
                raise TypeError(
                    f"{path} must be a {kind} {what}, like its primal, but it is {found}"
                )
            leaves.append(x.astype(wanted.dtype) if isinstance(x, np.ndarray) else x)
        for path, x in strays or ():
            x = 1 if is_tracer(x) else x  # it may stand for any number
            require_zeros([(path, self.backend.to_numpy(x) if is_foreign(x, self.backend) else x)])
        return leaves

    def build(self, leaves: Arrays) -> Any:
        return self.structure.tangent(iter(leaves))

    def tangent(self, arrays: Arrays) -> Any:
        """The tangent that holds the numbers of these NumPy arrays."""
        return self.build([kind.cast(x) for kind, x in zip(self.types, arrays, strict=True)])


@functools.lru_cache(maxsize=1024)
def _zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Read-only, and in no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def _real_blank(x: Any, is_varied: bool) -> Any:
    return _zeros(np.shape(x), np.dtype(float)) if is_varied and is_inexact(x) else x

"""The arguments or results of one call, as a form and a list of leaves.

A leaf is a number, an array, or an object that is not looked into. The form puts leaves together
again, and builds and reads the tangents that mirror them.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import numpy as np

from undertow import trees
from undertow.trees import Packing, Tangent

CONSTANTS = (type(None), type(...), str, bytes, int, slice, range, type, np.dtype, enum.Enum)
_BOUND = {MethodType: ("__func__", "__self__"), functools.partial: ("func", "args", "keywords")}


class Mismatch(Exception):
    """A value or a tangent does not have the form that it should."""


def describe(x: Any) -> str:
    if isinstance(x, np.ndarray):
        return f"an array of {x.dtype} and shape {x.shape}"
    if isinstance(x, dict):
        return f"a dict with the keys {list(x)}"
    size = f" of {len(x)}" if isinstance(x, tuple | list) else ""
    name = x.__class__.__name__
    return "None" if x is None else f"{'an' if name[0] in 'aeiou' else 'a'} {name}{size}"


class Form:
    def build(self, leaves: Sequence[Any]) -> Any:
        raise NotImplementedError

    def tangent(self, of_leaf: Callable[[int], Any]) -> Any:
        raise NotImplementedError

    def read(self, given: Any, path: str) -> Iterator[tuple[int, str, Any]]:
        """What `given` has in the place of each leaf. None stands for a whole part."""
        raise NotImplementedError

    def paths(self, path: str) -> dict[int, str]:
        """How a message names each leaf."""
        raise NotImplementedError

    def places(self) -> set[int]:
        """The leaves that a tangent has a place for."""
        return set(self.paths(""))

    @property
    def key(self) -> Hashable:
        """Equal for forms that differ at most in the numbering of their leaves."""
        raise NotImplementedError


@dataclass(frozen=True)
class Leaf(Form):
    index: int

    def build(self, leaves: Sequence[Any]) -> Any:
        return leaves[self.index]

    def tangent(self, of_leaf: Callable[[int], Any]) -> Any:
        return of_leaf(self.index)

    def read(self, given: Any, path: str) -> Iterator[tuple[int, str, Any]]:
        yield self.index, path, given

    def paths(self, path: str) -> dict[int, str]:
        return {self.index: path}

    @property
    def key(self) -> Hashable:
        return None


@dataclass(frozen=True)
class Node(Form):
    """A container, an object, a bound method or a partial."""

    cls: type
    keys: tuple[Any, ...]
    parts: tuple[Form, ...]
    template: Any = field(compare=False)

    def build(self, leaves: Sequence[Any]) -> Any:
        parts = [part.build(leaves) for part in self.parts]
        if self.cls is tuple:
            return tuple(parts)
        if self.cls is dict:
            return dict(zip(self.keys, parts))
        if self.cls is MethodType:
            return MethodType(*parts)
        if self.cls is functools.partial:
            return functools.partial(parts[0], *parts[1], **parts[2])
        return trees.rebuild(self.template, dict(zip(self.keys, parts)))

    def tangent(self, of_leaf: Callable[[int], Any]) -> Any:
        if self.cls is tuple:
            return tuple([part.tangent(of_leaf) for part in self.parts])
        if self.cls in _BOUND:
            return None
        parts = {
            key: None if trees.is_constant_field(self.template, key) else part.tangent(of_leaf)
            for key, part in zip(self.keys, self.parts)
        }
        is_container = issubclass(self.cls, tuple | list | dict)
        return trees.rebuild(self.template if is_container else Tangent(), parts)

    def read(self, given: Any, path: str) -> Iterator[tuple[int, str, Any]]:
        if given is None or self.cls in _BOUND:
            return
        if issubclass(self.cls, dict):
            if not isinstance(given, Mapping) or given.keys() != set(self.keys):
                self._mismatch(path, f"a dict with the keys {list(self.keys)}", given)
        elif issubclass(self.cls, tuple | list):
            given = list(given) if isinstance(given, np.ndarray) and given.ndim else given
            if not isinstance(given, tuple | list) or len(given) != len(self.keys):
                self._mismatch(path, f"a {self.cls.__name__} of {len(self.keys)}", given)
        elif not trees.is_object(given):
            self._mismatch(path, f"an object with the attributes {list(self.keys)}", given)
        else:
            given = {key: getattr(given, key, MISSING) for key in self.keys}
        for key, part in zip(self.keys, self.parts):
            if given[key] is MISSING:
                yield from ((k, at, MISSING) for k, at in part.paths(f"{path}.{key}").items())
            else:
                yield from part.read(given[key], path + trees.step(self.template, key))

    def _mismatch(self, path: str, wanted: str, given: Any) -> None:
        raise Mismatch(f"{path} must be {wanted}, but it is {describe(given)}")

    def paths(self, path: str) -> dict[int, str]:
        return {
            index: inner
            for key, part in zip(self.keys, self.parts)
            for index, inner in part.paths(path + trees.step(self.template, key)).items()
        }

    def places(self) -> set[int]:
        pairs = () if self.cls in _BOUND else zip(self.keys, self.parts)
        parts = (part for key, part in pairs if not trees.is_constant_field(self.template, key))
        return {index for part in parts for index in part.places()}

    @property
    def key(self) -> Hashable:
        return self.cls, self.keys, *(part.key for part in self.parts)


MISSING: Any = object()  # an attribute that a tangent lacks, which matters only for a float


@dataclass(frozen=True)
class Packed(Form):
    """A complex, sparse or labelled value."""

    packing: Packing
    parts: tuple[Form, ...]

    def build(self, leaves: Sequence[Any]) -> Any:
        return self.packing.build([part.build(leaves) for part in self.parts])

    def tangent(self, of_leaf: Callable[[int], Any]) -> Any:
        parts = [part.tangent(of_leaf) for part in self.parts]
        return None if any(part is None for part in parts) else self.packing.build(parts)

    def read(self, given: Any, path: str) -> Iterator[tuple[int, str, Any]]:
        if given is None:
            return
        found = self.packing.tangent_parts(as_numpy(given))
        if found is None:
            raise Mismatch(f"{path} must be {self.packing}, but it is {describe(given)}")
        for k, part in enumerate(self.parts):
            yield from part.read(found[k], self.packing.path_of(path, k))

    def paths(self, path: str) -> dict[int, str]:
        return {index: path for part in self.parts for index in part.paths(path)}

    @property
    def key(self) -> Hashable:
        return str(self.packing), *(part.key for part in self.parts)


def as_numpy(x: Any) -> Any:
    """Another tool's array as one of NumPy's. Anything else stays as it is."""
    is_foreign = hasattr(type(x), "__dlpack__") and not isinstance(x, np.ndarray)
    return np.asarray(x.detach() if hasattr(x, "detach") else x) if is_foreign else x


def flatten(
    x: Any,
    leaves: list[Any],
    is_whole: Callable[[Any], bool],
    see: Callable[[Any], Any] = lambda x: x,
    enclosing: tuple[int, ...] = (),
) -> Form:
    """Appends the leaves of `x`. An object or container is one leaf if it `is_whole`."""
    x = see(x)
    cls = type(x)
    if cls is not float and (found := trees.unpack(x)) is not None:
        if all(part is not None for part in found[1]) and not found[0].objection:
            return Packed(found[0], tuple([flatten(y, leaves, is_whole, see) for y in found[1]]))
    elif cls is not float and cls is not np.ndarray and not is_whole(x):
        names = _BOUND.get(cls)
        parts = {name: getattr(x, name) for name in names} if names else trees.children(x)
        if parts is not None:
            if id(x) in enclosing:
                raise Mismatch(f"{describe(x)} contains itself")
            inner = (*enclosing, id(x))
            forms = tuple([flatten(y, leaves, is_whole, see, inner) for y in parts.values()])
            return Node(cls, tuple(parts), forms, None if names else trees.rebuild(x, {}))
    leaves.append(x)
    return Leaf(len(leaves) - 1)

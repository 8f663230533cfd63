"""Containers and objects as trees of numbers and arrays, and the tangents that mirror them."""

from __future__ import annotations

import copy
import enum
from collections.abc import Iterator
from dataclasses import dataclass
from types import MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from undertow.errors import UnsupportedError

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


class Tangent(SimpleNamespace):
    """The tangent of an object. It has the object's attribute names."""


def is_python_class(cls: type) -> bool:
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and (
        "__dict__" in vars(cls) or "__slots__" in vars(cls) or "__module__" in vars(cls)
    )


def _is_internal(cls: type) -> bool:
    return cls.__module__.startswith(("undertow.capture", "undertow.library"))


def is_object(x: Any) -> bool:
    """Whether all of this object's state is in its attributes."""
    cls = type(x)
    if cls is SimpleNamespace:
        return True
    if issubclass(cls, type | ModuleType | enum.Enum) or _is_internal(cls):
        return False
    bases = [base for base in cls.__mro__[:-1] if base is not SimpleNamespace]
    return bool(bases) and all(map(is_python_class, bases))


def attributes(x: Any) -> dict[str, Any]:
    slots = (
        name
        for cls in type(x).__mro__
        if "__slots__" in vars(cls)
        for name, member in vars(cls).items()
        if type(member) is MemberDescriptorType and hasattr(x, name)
    )
    return {**{name: getattr(x, name) for name in slots}, **getattr(x, "__dict__", {})}


def children(x: Any) -> dict[Any, Any] | None:
    """The items of a container or the attributes of an object. None for anything else."""
    if issubclass(type(x), tuple | list):
        return dict(enumerate(x))
    if issubclass(type(x), dict):
        return dict(x.items())
    return attributes(x) if is_object(x) else None


def refill(x: Any, parts: dict[Any, Any]) -> Any:
    """Make these the children of a list, a dict or an object."""
    if isinstance(x, list):
        x[:] = parts.values()
    elif isinstance(x, dict):
        x.clear()
        for key, part in parts.items():
            x[key] = part
    else:
        for name in attributes(x).keys() - parts.keys():
            object.__delattr__(x, name)
        for name, part in parts.items():
            if type(getattr(type(x), name, None)) is MemberDescriptorType:
                object.__setattr__(x, name, part)
            else:
                vars(x)[name] = part
    return x


def rebuild(x: Any, parts: dict[Any, Any]) -> Any:
    """A new container or object like `x`, with other children."""
    if isinstance(x, tuple):
        return tuple.__new__(type(x), parts.values())
    return refill(copy.copy(x) if isinstance(x, list | dict) else _blank(type(x)), parts)


def _blank(cls: type[Any]) -> Any:
    return (SimpleNamespace if issubclass(cls, SimpleNamespace) else object).__new__(cls)


def is_float(x: Any) -> bool:
    """Whether this is a leaf with a tangent. A tracer passes for what it stands for."""
    return isinstance(x, float | np.floating) or (isinstance(x, np.ndarray) and x.dtype.kind == "f")


def step(x: Any, key: Any) -> str:
    return f"[{key!r}]" if isinstance(x, tuple | list | dict) else f".{key}"


@dataclass(frozen=True)
class Structure:
    """The shape of a tree, from which its tangents are built and by which they are read."""

    leaf: type | None = None  # the tangent's type, if this is a float or an array of floats
    template: Any = None  # an emptied container, or Tangent
    parts: dict[Any, Structure] | None = None

    @staticmethod
    def of(x: Any, leaves: list[Any], enclosing: tuple[int, ...] = ()) -> Structure:
        """Also appends the leaves that have tangents to `leaves`."""
        if is_float(x):
            leaves.append(x)
            return Structure(np.ndarray if isinstance(x, np.ndarray) else x.__class__)
        _refuse_if_unsupported(x, enclosing)
        found = children(x)
        if found is None:
            return Structure()
        parts = {key: Structure.of(y, leaves, (*enclosing, id(x))) for key, y in found.items()}
        is_container = isinstance(x, tuple | list | dict)
        return Structure(None, rebuild(x, {}) if is_container else Tangent(), parts)

    def build(self, leaves: Iterator[Any]) -> Any:
        if self.leaf is not None:
            return next(leaves) if self.leaf is np.ndarray else self.leaf(next(leaves))
        if self.parts is None:
            return None
        return rebuild(self.template, {key: part.build(leaves) for key, part in self.parts.items()})

    def read(self, tangent: Any, path: str) -> Iterator[tuple[str, Any]]:
        """The leaves of a tangent that the user gave, each with its path."""
        if self.leaf is not None:
            yield path, tangent
        elif self.parts is not None and (tangent is not None or self.has_leaves):
            is_container = type(self.template) is not Tangent
            given = (children(tangent) or {}) if is_container else attributes(tangent)
            wanted = [key for key, part in self.parts.items() if is_container or part.has_leaves]
            if any(key not in given for key in wanted) or (
                is_container and len(given) > len(wanted)
            ):
                raise TypeError(
                    f"{path} must mirror its primal, which has the entries {wanted}, but it is a "
                    f"{type(tangent).__name__} with {list(given)}"
                )
            for key in wanted:
                yield from self.parts[key].read(given[key], path + step(self.template, key))

    @property
    def has_leaves(self) -> bool:
        return self.leaf is not None or any(p.has_leaves for p in (self.parts or {}).values())


def _refuse_if_unsupported(x: Any, enclosing: tuple[int, ...]) -> None:
    package = type(x).__module__.partition(".")[0]
    if id(x) in enclosing:
        what = "an object that contains itself"
    elif isinstance(x, complex) or (
        isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "cOV"
    ):
        what = f"values of dtype {np.asarray(x).dtype}"
    elif package == "pandas" or type(x).__module__.startswith("scipy.sparse"):
        what = f"a {type(x).__name__}"
    else:
        return
    raise UnsupportedError(
        f"undertow has no tangent for {what}",
        "pass and return real floats and float arrays, in containers or objects if you like",
    )

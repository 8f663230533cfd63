"""Containers and objects as the nodes of trees, whose leaves are numbers and arrays."""

from __future__ import annotations

import dataclasses
import enum
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from undertow.dialects import Dialect, speaks
from undertow.trees.packings import is_packed_type

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
CONTAINERS = (tuple, list, dict, np.ndarray)  # an array is one only if it holds objects
_CONSTANT = "undertow.constant"


class _Unbound(enum.Enum):
    UNBOUND = enum.auto()

    def __repr__(self) -> str:
        return self.name


UNBOUND: Any = _Unbound.UNBOUND  # the content of a variable or an attribute that is not set


def is_python_class(cls: type) -> bool:
    return (
        cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        and ("__dict__" in vars(cls) or "__slots__" in vars(cls) or "__module__" in vars(cls))
        and cls.__module__ is not None  # as in some array types of ctypes
    )


def is_object(x: Any) -> bool:
    """Whether all of this object's state is in its attributes."""
    cls = type(x)
    if cls is SimpleNamespace:
        return True
    if issubclass(cls, type | ModuleType | enum.Enum) or is_packed_type(cls):
        return False
    if speaks(str(cls.__module__), Dialect.OPAQUE):
        return False
    bases = [base for base in cls.__mro__[:-1] if base is not SimpleNamespace]
    return bool(bases) and all(map(is_python_class, bases))


def is_object_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype.kind == "O"


def own_attributes(x: Any) -> dict[str, Any]:
    """The `__dict__`, without asking a `__getattr__` that may take any name for a key."""
    return vars(x) if type(x).__dictoffset__ else {}


def attributes(x: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for cls in type(x).__mro__:
        for name, member in vars(cls).items() if "__slots__" in vars(cls) else ():
            if type(member) is MemberDescriptorType:
                with suppress(AttributeError):
                    found.setdefault(name, member.__get__(x))
    if found:  # Python sorts slots by name, but a dataclass has an order of its own
        fields = getattr(type(x), "__dataclass_fields__", ())
        found = {name: found[name] for name in fields if name in found} | found
    return {**found, **own_attributes(x)}


def compiled_base(cls: type) -> Any:
    """Its methods reach the items of a container, whatever a subclass makes of them."""
    return next(base for base in cls.__mro__ if not is_python_class(base))


def children(x: Any) -> dict[Any, Any] | None:
    """The items of a container or the attributes of an object. None for anything else."""
    if issubclass(type(x), tuple | list):
        return dict(enumerate(x))
    if issubclass(type(x), dict):
        return dict(x if type(x) is dict else compiled_base(type(x)).items(x))
    if is_object_array(x):
        return dict(np.ndenumerate(x))
    return attributes(x) if is_object(x) else None


def has_changed(x: Any, before: dict[Any, Any]) -> bool:
    """Whether its children are no longer these very objects, in this order."""
    after = children(x) or {}
    return list(after) != list(before) or any(after[key] is not before[key] for key in after)


def refill(x: Any, parts: dict[Any, Any]) -> Any:
    """Make these the children of a list, a dict or an object."""
    if isinstance(x, list):
        list.__setitem__(x, slice(None), parts.values())
    elif isinstance(x, dict | np.ndarray):
        base = compiled_base(type(x))
        if isinstance(x, dict):
            base.clear(x)
        for key, part in parts.items():
            base.__setitem__(x, key, part)
    else:
        parts = {name: part for name, part in parts.items() if part is not UNBOUND}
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
        made = tuple.__new__(type(x), parts.values())
        own_attributes(made).update(own_attributes(x))
        return made
    if is_object_array(x):
        return refill(np.empty_like(x), parts)
    if own_attributes(x) is x:  # a dict whose items are its attributes
        mapping = dict.__new__(type(x))
        object.__setattr__(mapping, "__dict__", mapping)
        return refill(mapping, parts)
    if not isinstance(x, list | dict):
        return refill(blank(type(x)), parts)
    container = compiled_base(type(x)).__new__(type(x))
    for name, part in attributes(x).items():
        object.__setattr__(container, name, part)
    if isinstance(x, defaultdict):
        container.default_factory = x.default_factory
    return refill(container, parts)


def blank(cls: type[Any]) -> Any:
    return (SimpleNamespace if issubclass(cls, SimpleNamespace) else object).__new__(cls)


def step(x: Any, key: Any) -> str:
    return f"[{key!r}]" if isinstance(x, CONTAINERS) else f".{key}"


def constant_field(**options: Any) -> Any:
    """Declares a dataclass field that is not differentiated, so its tangent is None.

    Takes the keywords of `dataclasses.field`.
    """
    metadata = {**(options.pop("metadata", None) or {}), _CONSTANT: True}
    return dataclasses.field(metadata=metadata, **options)


def is_constant_field(x: Any, key: Any) -> bool:
    if type(x) is dict or type(x) is list:  # a failed lookup on a class is slow
        return False
    field = getattr(type(x), "__dataclass_fields__", {}).get(key)
    return field is not None and _CONSTANT in field.metadata


class Cycles:
    """Tells a walk which objects to visit only once: those that lead to a cycle.

    Any other object is a separate variable at each place where it occurs.
    """

    def __init__(self) -> None:
        self._images: dict[int, Any] = {}
        self._returns = 0

    def image(self, x: Any) -> Any:
        """What the walk has already made of `x`, or None if it is to be visited."""
        found = self._images.get(id(x))
        self._returns += found is not None
        return found

    @contextmanager
    def visiting(self, x: Any, image: Any) -> Iterator[None]:
        returns = self._returns
        if not isinstance(x, tuple):  # which cannot be made before its items
            self._images[id(x)] = image
        yield
        if returns == self._returns:
            self._images.pop(id(x), None)

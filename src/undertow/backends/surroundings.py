"""What a function can read besides its inputs, in a form that shows any change."""

from __future__ import annotations

import array
import collections
import contextlib
import functools
import os
import pickle
import sys
import zlib
from collections.abc import Iterable, Mapping
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from undertow import trees
from undertow.backends.leaves import is_foreign, is_generator, leaves_of
from undertow.tracing.journal import Place
from undertow.trees.leaves import NUMBERS
from undertow.trees.packings import is_packed_type
from undertow.trees.reach import Walk, is_users, mentions

Places = dict[tuple[int, Any], Any]  # (the owner's id, a key) -> a token of what is there
Owners = list[tuple[Any, dict[Any, Any]]]  # each object that is reached, with its parts by name

_PARTS = {
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
}
_ALWAYS = {"__wrapped__", "_parameters", "_buffers", "_modules"}  # wrappers and torch's modules
_REFLECTIVE = {"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"}
_NOT_RUN = {"__init__", "__post_init__", "__repr__", "__eq__", "__hash__", "__setattr__"}
KEYS = "the keys of a container"


class Readable:
    """What can be reached from a function, and from a private copy of its arguments."""

    def __init__(self, f: Any, arguments: Any) -> None:
        self.roots, self.names, count = (f, arguments), set(_ALWAYS), 0
        while count < (count := len(self.names)):  # code that is found names more attributes
            self.found = self._walk()

    def _walk(self) -> Owners:
        found = []

        def parts(x: Any) -> Iterable[Any]:
            if _is_leaf(x):
                return ()
            found.append((x, self._parts(x)))
            return found[-1][1].values()

        collections.deque(Walk(*self.roots, parts=parts), 0)
        self._owners = [x for x, _ in found]
        return found

    def _parts(self, x: Any) -> dict[Any, Any]:
        cls: Any = type(x)
        if cls in _PARTS:
            return {name: getattr(x, name) for name in _PARTS[cls]}
        if cls is FunctionType:
            return self._of_function(x) | self._named(vars(x))
        if issubclass(cls, ModuleType):
            return self._named(vars(x)) if is_users(x) else {}
        if issubclass(cls, type):
            bases = [base for base in x.__mro__[::-1] if _origin(base) == "user"]
            return self._named({k: y for base in bases for k, y in vars(base).items()})
        origin, own = _origin(cls), trees.attributes(x) if _has_attributes(cls) else {}
        if origin == "ours":
            return {name: getattr(x, name, None) for name in ("__wrapped__", "module")}
        parts = {"__class__": cls} | self._named(own)
        if origin == "installed":  # its code is not read. Other private attributes are caches
            parts |= {k: y for k, y in own.items() if k[0] != "_" or _is_numbers(y)}
        if isinstance(x, dict | collections.UserDict | collections.ChainMap | MappingProxyType):
            return parts | {f"[{key!r}]": item for key, item in x.items()}
        if isinstance(x, list | tuple | collections.deque):
            return parts | {f"[{k}]": item for k, item in enumerate(x)}
        return parts

    def _of_function(self, f: FunctionType) -> dict[str, Any]:
        code = f.__code__
        cells = {name: Place(x).get() for name, x in zip(code.co_freevars, f.__closure__ or ())}
        if not is_users(f):
            return {name: x for name, x in cells.items() if callable(x)}
        names, variables, imports = mentions(code)
        self.names |= names
        variables |= names if "globals" in variables else set()
        found = {name: f.__globals__.get(name) for name in variables}
        found |= {name: sys.modules.get(name) for name in imports}
        return found | cells | {"__defaults__": f.__defaults__, "__kwdefaults__": f.__kwdefaults__}

    def _named(self, namespace: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes that the code mentions, and the special methods."""
        takes_all = not self.names.isdisjoint(_REFLECTIVE)
        return {
            name: x
            for name, x in list(namespace.items())
            if name in self.names
            or (type(x) is FunctionType and name not in _NOT_RUN if name[:2] == "__" else takes_all)
        }


class Surroundings(Readable):
    def __init__(self, f: Any, arguments: Any) -> None:
        super().__init__(f, arguments)
        self.copies = {id(x) for x in leaves_of(arguments) if type(x) is np.ndarray}
        self.places = self._places(self.found)

    def read(self) -> Places:
        """While nothing has changed, the same objects are reached, and need no search."""
        now = self._places([(x, self._parts(x)) for x in self._owners])
        return now if now == self.places else self._places(self._walk())

    def _places(self, owners: Owners) -> Places:
        places: Places = {}
        if not self.names.isdisjoint(("environ", "getenv")):
            for name in filter(str.isidentifier, self.names):
                places[id(os.environ), name] = "value", os.environ.get(name)
        for owner, parts in owners:
            places[id(owner), KEYS] = "keys", tuple(parts), len(parts)
            for key, x in parts.items():
                places[id(owner), key] = ("copy",) if id(x) in self.copies else _token(x)
        return places


@functools.lru_cache(maxsize=1024)
def _origin(cls: type) -> str:
    package = str(cls.__module__).partition(".")[0]
    if package in sys.stdlib_module_names:
        return "standard"
    return "ours" if package == "undertow" else "user" if is_users(cls) else "installed"


def _has_attributes(cls: type) -> bool:
    return bool(cls.__dictoffset__) or hasattr(cls, "__slots__")


def _is_numbers(x: Any) -> bool:
    if type(x) in (list, tuple):
        return set(map(type, x)) <= {float, int}
    return issubclass(type(x), (*NUMBERS, np.ndarray))


def _is_leaf(x: Any) -> bool:
    if x is None or type(x) in (str, bytes, np.ndarray) or is_packed_type(type(x)):
        return True
    return is_foreign(x) or is_generator(x) or (_is_numbers(x) and not isinstance(x, np.ndarray))


def _token(x: Any) -> tuple[Any, ...]:
    """Equal for equal numbers, and else for the same object, which it keeps alive."""
    if issubclass(type(x), np.ndarray):
        bases = (x, x.base) if isinstance(x.base, np.ndarray) else (x,)
        if any(y.flags.writeable for y in bases):
            data = np.ravel(np.asarray(x)).data if x.dtype.kind in "biufc" else x.tobytes()
            return "array", x.shape, x.dtype, zlib.crc32(data)
    elif type(x) in (str, bytes, set, bytearray):
        return "value", x.copy() if isinstance(x, set | bytearray) else x
    elif type(x) is array.array:
        return "value", bytes(x)
    elif issubclass(type(x), NUMBERS):
        return "number", type(x), repr(x)
    elif _is_numbers(x):
        return "items", pickle.dumps(x), len(x)
    elif is_generator(x):
        with contextlib.suppress(NotImplementedError):  # the system's has no state
            return "generator", pickle.dumps(x)
    elif is_packed_type(type(x)) and (found := trees.unpack(x)):
        return "packed", id(x), x, *map(_token, found[1])
    elif is_foreign(x) and hasattr(x, "detach"):
        with contextlib.suppress(RuntimeError, TypeError):  # a tensor that NumPy cannot read
            return _token(x.numpy(force=True))
    return "object", id(x), x


def differences(before: Places, after: Places) -> list[tuple[int, Any]]:
    return [place for place, x in before.items() if after.get(place) != x]


def has_grown(before: Any, after: Any) -> bool:
    """Of two tokens: whether a container has more items than it had."""
    if before[0] not in ("keys", "items") or after is None:
        return False
    return bool(after[0] == "object" or (after[0] == before[0] and after[2] > before[2]))

"""Notices a change to what a function can read besides its inputs, before it runs again."""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import pickle
import sys
import weakref
import zlib
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from undertow import trees
from undertow.backends.leaves import NUMBERS, is_foreign, is_generator, leaves_of
from undertow.capture.journal import Place
from undertow.capture.trace import is_installed, is_ours
from undertow.errors import UnsupportedError
from undertow.trees.packings import is_packed_type

Places = dict[tuple[int, Any], Any]  # (the owner's id, a key) -> a token of what is there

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
_KEYS = "the keys of a container"
_live: weakref.WeakValueDictionary[int, State] = weakref.WeakValueDictionary()


class State:
    """What can be reached from a function, and from a private copy of its arguments."""

    def __init__(self, f: Any, arguments: Any) -> None:
        self.roots, self.names, count = (f, arguments), set(_ALWAYS), 0
        self.copies = {id(x) for x in leaves_of(arguments) if type(x) is np.ndarray}
        while count < (count := len(self.names)):  # code that is found names more attributes
            collections.deque(self._walk(), 0)
        self.places = self._read()
        _live[id(self)] = self

    def require_unchanged(self) -> Places:
        now = self._read()
        if changed := [place for place, x in self.places.items() if now.get(place) != x]:
            name = next((key for _, key in changed if key is not _KEYS), None)
            if name is None:  # one was added
                old, new = (x.get(changed[0]) or ("keys", ()) for x in (self.places, now))
                name = next((key for key in new[1] if key not in old[1]), _KEYS)
            raise UnsupportedError(
                "a function from differentiate_with runs after its call, under jax.jit or for a "
                f"derivative, and state that it reads has changed since: {name}",
                "pass that state as an argument. For a method, wrap the class's function and "
                "pass the object",
            )
        return now

    @contextlib.contextmanager
    def running(self, may_draw: bool = True) -> Iterator[None]:
        """What the function itself writes, such as a work array, is no change for any call."""
        before = self.require_unchanged()
        try:
            yield
        finally:
            self.places = after = self._read()
            written = [place for place, x in before.items() if after.get(place) != x]
            for reference in _live.valuerefs() if written else ():
                places = getattr(reference(), "places", {})
                for place in (x for x in written if places.get(x) == before[x]):
                    places[place] = after.get(place)
        if not may_draw and any(before[place][0] == "generator" for place in written):
            raise another_value()

    def _read(self) -> Places:
        places: Places = {}
        for owner, parts in self._walk():
            places[id(owner), _KEYS] = "keys", tuple(parts)
            for key, x in parts.items():
                places[id(owner), key] = ("copy",) if id(x) in self.copies else _token(x)
        return places

    def _walk(self) -> Iterator[tuple[Any, dict[Any, Any]]]:
        pending, seen = list(self.roots), set[int]()
        while pending:
            if id(x := pending.pop()) not in seen and not _is_leaf(x):
                seen.add(id(x))
                yield x, (parts := self._parts(x))
                pending += parts.values()

    def _parts(self, x: Any) -> dict[Any, Any]:
        cls = type(x)
        if cls in _PARTS:
            return {name: getattr(x, name) for name in _PARTS[cls]}
        if cls is FunctionType:
            return self._of_function(x) | self._named(vars(x))
        if issubclass(cls, ModuleType):
            return self._named(vars(x)) if _origin(vars(x).get("__name__")) == "user" else {}
        if issubclass(cls, type):
            bases = [base for base in x.__mro__[::-1] if _origin(base.__module__) == "user"]
            return self._named({k: y for base in bases for k, y in vars(base).items()})
        origin, own = _origin(cls.__module__), trees.attributes(x) if _has_attributes(cls) else {}
        if origin == "ours":
            return {name: getattr(x, name, None) for name in ("__wrapped__", "module")}
        parts = {"__class__": cls} | self._named(own)
        if origin == "installed":  # its code is not read. Other private attributes are caches
            parts |= {k: y for k, y in own.items() if k[0] != "_" or _is_numbers(y)}
        if isinstance(x, dict | collections.UserDict | collections.ChainMap):
            return parts | {f"[{key!r}]": item for key, item in x.items()}
        if isinstance(x, list | tuple | collections.deque):
            return parts | {f"[{k}]": item for k, item in enumerate(x)}
        return parts

    def _of_function(self, f: FunctionType) -> dict[str, Any]:
        code = f.__code__
        cells = {name: Place(x).get() for name, x in zip(code.co_freevars, f.__closure__ or ())}
        if is_installed(code.co_filename) or is_ours(code.co_filename):
            return {name: x for name, x in cells.items() if callable(x)}
        names, variables, imports = _mentions(code)
        self.names |= names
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


def another_value() -> UnsupportedError:
    return UnsupportedError(
        "the function runs again for its derivative, and gave another value. It depends on state "
        "that has changed, or on random numbers",
        "pass that state, or the random numbers, as an argument",
    )


@functools.lru_cache(maxsize=1024)
def _mentions(code: CodeType) -> tuple[set[str], set[str], set[str]]:
    """All the names in this code, the globals among them, and the modules that it imports."""
    steps = list(dis.get_instructions(code))
    variables = {x.argval for x in steps if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    imports = {x.argval for x in steps if x.opname == "IMPORT_NAME"}
    inner = [_mentions(x) for x in code.co_consts if type(x) is CodeType]
    a, b, c = (set().union(*x) for x in zip((code.co_names, variables, imports), *inner))
    return a, b, c


@functools.lru_cache(maxsize=1024)
def _origin(module: Any) -> str:
    if str(module).partition(".")[0] in sys.stdlib_module_names:
        return "standard"
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""
    return "ours" if is_ours(file) else "installed" if is_installed(file) else "user"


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
    elif _is_numbers(x):
        return "numbers", type(x), repr(x) if isinstance(x, NUMBERS) else pickle.dumps(x)
    elif is_generator(x):
        with contextlib.suppress(NotImplementedError):  # the system's has no state
            return "generator", pickle.dumps(x)
    elif is_packed_type(type(x)) and (found := trees.unpack(x)):
        return "packed", id(x), x, *map(_token, found[1])
    elif is_foreign(x) and hasattr(x, "detach"):
        with contextlib.suppress(RuntimeError, TypeError):  # a tensor that NumPy cannot read
            return _token(x.numpy(force=True))
    return "object", id(x), x

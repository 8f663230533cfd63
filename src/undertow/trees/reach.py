"""What code can get at from some objects. Every search of the user's objects is made here."""

from __future__ import annotations

import contextlib
import dis
import enum
import functools
import gc
import io
import itertools
import logging
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

from undertow.errors import is_installed, is_ours

Parts = Callable[[Any], Iterable[Any]]
_VALUES = (NoneType, str, bytes, int, float, complex, np.generic, np.dtype, np.ufunc, CodeType)
_NAMESPACES = (type, ModuleType)
_READ_ANY_ATTRIBUTE = frozenset("getattr vars __dict__ attrgetter eval exec".split())
_READ_ANY_GLOBAL = frozenset("globals eval exec __globals__".split())


class Answer(enum.Enum):
    """True unless it is `NO`, so that a search which gave up counts as having found something."""

    NO = enum.auto()
    YES = enum.auto()
    UNKNOWN = enum.auto()

    def __bool__(self) -> bool:
        return self is not Answer.NO


class Sealed:
    """A walk lists such an object, and does not look inside it."""

    __slots__ = ()


class Fixed(Sealed):
    """It never changes, so a program that reads it holds for as long as it is given that object."""


# From a stream or a logger, a notebook's or a test runner's whole state can be reached.
_ENDS = (Sealed, io.IOBase, logging.Filterer)
_OF_ANY_THREAD = ("_stderr", "_invoke_excepthook")
# The collector does not list what these hold, or lists too much.
_SPECIAL = (
    *_ENDS,
    FunctionType,
    np.ndarray,
    np.void,
    threading.Thread,
    weakref.ref,
    *weakref.ProxyTypes,
)


class Walk:
    """The objects that can be reached from `roots`, nearest first. Numbers and text are left out.

    It ends at modules and classes, unless `through_globals` is set. Then it goes on to the
    attributes of the user's classes, and to the variables that the user's functions name.
    `with_values` lists numbers and text too.
    `parts` replaces both ways of finding what an object holds.
    """

    def __init__(
        self,
        *roots: Any,
        through_globals: bool = False,
        with_values: bool = False,
        skipped: tuple[type, ...] = (),
        parts: Parts | None = None,
    ) -> None:
        self._roots, self._parts, self._with_values = roots, parts, with_values
        self._skipped = skipped if through_globals or parts else (*skipped, *_NAMESPACES)
        self._scopes = _Scopes() if through_globals else None

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(level for level, _ in self._levels())

    def of_type(self, *types: type) -> Iterator[Any]:
        """Much quicker than a test of each object."""
        return self.of_kind(lambda cls: issubclass(cls, types))

    def of_kind(self, is_wanted: Callable[[type], bool]) -> Iterator[Any]:
        for level, kinds in self._levels():
            yield from _having(level, set(filter(is_wanted, kinds)))

    def finds(self, is_wanted: Callable[[Any], Any], budget: int | None = None) -> Answer:
        """`UNKNOWN` if there is more to see after `budget` objects."""
        rest = iter(self)
        if any(map(is_wanted, itertools.islice(rest, budget))):
            return Answer.YES
        return Answer.NO if next(rest, rest) is rest else Answer.UNKNOWN

    @property
    def variables(self) -> Collection[tuple[int, str]]:
        """The globals that it has gone through so far: the id of the namespace, and the name."""
        return self._scopes.variables if self._scopes else ()

    def _levels(self) -> Iterator[tuple[Collection[Any], set[type]]]:
        """A whole level at a time, so that the work for each object is done by compiled code."""
        seen: dict[int, Any] = {}  # kept alive, or a later object could get the same id
        pending: Collection[Any] = self._roots
        while kinds := set(filter(self._is_listed, set(map(type, pending)))):
            pending = _having(pending, kinds)
            new = dict(zip(map(id, pending), pending))
            for known in new.keys() & seen.keys():
                del new[known]
            seen |= new
            yield new.values(), kinds
            pending = self._held_by(new.values(), kinds)

    def _is_listed(self, cls: type) -> bool:
        is_value = issubclass(cls, _VALUES) and not cls.__dictoffset__
        is_record = issubclass(cls, np.void)  # which is a view
        return (is_record or self._with_values or not is_value) and not issubclass(
            cls, self._skipped
        )

    def _held_by(self, level: Collection[Any], kinds: set[type]) -> list[Any]:
        if self._parts:
            return list(itertools.chain.from_iterable(map(self._parts, level)))
        special = {cls for cls in kinds if issubclass(cls, (*_SPECIAL, *_NAMESPACES))}
        held = gc.get_referents(*_having(level, kinds - special))
        for x in _having(level, special):
            held += _referents(x)
            if self._scopes:
                held += self._scopes.named_by(x)
        return held


def _having(objects: Collection[Any], kinds: set[type]) -> list[Any]:
    if not kinds:
        return []
    return list(itertools.compress(objects, map(kinds.__contains__, map(type, objects))))


def _referents(x: Any) -> list[Any]:
    cls = type(x)
    if cls is FunctionType:
        return [*(x.__closure__ or ()), x.__defaults__, x.__kwdefaults__, *vars(x).values()]
    if issubclass(cls, np.ndarray | np.void):
        items = np.asarray(x).ravel().tolist() if x.dtype.hasobject else []
        return items + gc.get_referents(x)
    if issubclass(cls, threading.Thread):
        return [cls, *(y for name, y in list(vars(x).items()) if name not in _OF_ANY_THREAD)]
    if issubclass(cls, weakref.ref):
        return [weakref.ref.__call__(x)]
    if cls in weakref.ProxyTypes:
        with contextlib.suppress(ReferenceError):
            return [getattr(x.__reduce_ex__, "__self__", None)]
    return []


class Mentions(NamedTuple):
    """The names in some code, and in the functions and classes that it defines."""

    names: frozenset[str]
    variables: frozenset[str]
    imports: frozenset[str]


@functools.lru_cache(maxsize=1024)
def mentions(code: CodeType) -> Mentions:
    steps = [x for x in dis.get_instructions(code) if type(x.argval) is str]
    variables = {x.argval for x in steps if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    imports = {x.argval for x in steps if x.opname == "IMPORT_NAME"}
    for hook, name in itertools.pairwise(steps):  # rewritten code passes its names to hooks
        if hook.argval in ("read_global", "imported"):
            (imports if hook.argval == "imported" else variables).add(name.argval)
    names = {x.argval for x in steps if x.opcode in dis.hasname or x.opcode in dis.hasconst}
    inner = [mentions(x) for x in code.co_consts if type(x) is CodeType]
    return Mentions(*(frozenset().union(*x) for x in zip((names, variables, imports), *inner)))


def is_users(x: Any) -> bool:
    """Whether a function, a class or a module is neither installed nor undertow's own."""
    if type(x) is FunctionType:
        file = x.__code__.co_filename
    else:
        name = str(vars(x).get("__name__") if isinstance(x, ModuleType) else x.__module__)
        if name.partition(".")[0] in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""
    return not (is_installed(file) or is_ours(file))


class _Scopes:
    """Any function that was met may be handed any module that was met, in either order."""

    def __init__(self) -> None:
        self.variables: set[tuple[int, str]] = set()
        self._names: set[str] = set()
        self._modules: list[ModuleType] = []

    def named_by(self, x: Any) -> list[Any]:
        cls = type(x)
        if issubclass(cls, ModuleType):
            self._modules.append(x)
            return self._attributes(x)
        if issubclass(cls, type):
            return [*vars(x).values(), *x.__bases__] if is_users(x) else []
        if cls is not FunctionType or not is_users(x):
            return []
        names, variables, imports = mentions(x.__code__)
        takes_all = not _READ_ANY_GLOBAL.isdisjoint(variables | (names & {"__globals__"}))
        found = self._read(x.__globals__, list(x.__globals__) if takes_all else variables)
        found += (sys.modules.get(y) for name in imports for y in (name, name.partition(".")[0]))
        if not names <= self._names:
            self._names |= names
            found += (y for module in self._modules for y in self._attributes(module))
        return found

    def _attributes(self, module: ModuleType) -> list[Any]:
        if not is_users(module):
            return []
        takes_all = not _READ_ANY_ATTRIBUTE.isdisjoint(self._names)
        return self._read(vars(module), list(vars(module)) if takes_all else self._names)

    def _read(self, namespace: dict[str, Any], names: Collection[str]) -> list[Any]:
        self.variables.update((id(namespace), name) for name in names)
        return [namespace.get(name) for name in names if name != "__builtins__"]

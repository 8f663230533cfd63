"""A rule that runs after its call finds the state that the call had.

Whatever its code can name is noted at the call. What has changed by the time of the derivative is
put back for as long as that runs. A change that derivatives made themselves is left alone.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from types import FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from undertow import trees
from undertow.backends.leaves import is_foreign
from undertow.backends.surroundings import Readable
from undertow.tracing.journal import UNBOUND, Place
from undertow.trees.leaves import NUMBERS
from undertow.trees.overlap import owner_of
from undertow.trees.packings import is_packed_type
from undertow.trees.reach import Walk, is_users, mentions

Undo = Callable[[], None]
_VALUES = (*NUMBERS, NoneType, str, bytes, type(UNBOUND))
_DATA = (*_VALUES, np.ndarray)
SMALL = 4096  # bytes


def is_same(a: Any, b: Any) -> bool:
    """Bit for bit, for two arrays of one type."""
    if a.nbytes <= SMALL or a.itemsize > 8:
        return bool(a.tobytes() == b.tobytes())
    return bool((a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}")).all())


def _are_same(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


class _Part:
    """Something that can change. `latest` is a new object after each change that was seen."""

    latest: Any
    seen_in: Hashable = None  # the pass of derivatives at whose start it was last read
    arrays: Sequence[_Part] = ()  # those that it held when `latest` was `arrays_of`
    arrays_of: Any = None

    def held(self) -> Any:
        return ()

    def refresh(self) -> Any:
        raise NotImplementedError

    def restore(self, then: Any) -> Undo:
        raise NotImplementedError


class _Contents(_Part):
    def __init__(self, array: Any) -> None:
        self.array, self.latest = array, array.copy("K")

    def refresh(self) -> Any:
        if self.array.shape != self.latest.shape or not is_same(self.array, self.latest):
            self.latest = self.array.copy("K")
        return self.latest

    def restore(self, then: Any) -> Undo:
        array, now = self.array, self.array.copy("K")
        np.copyto(array, then)
        return lambda: np.copyto(array, now)


class _Items(_Part):
    """A list or a deque. One that has grown is taken to have kept its earlier items."""

    def __init__(self, items: Any) -> None:
        self.items, self.latest = items, (list(items), len(items))
        self.has_grown = False

    def held(self) -> Any:
        return self.items[-1:] if self.has_grown else self.items

    def refresh(self) -> Any:
        items, (known, length) = self.items, self.latest
        if type(items) is list and 0 < length < len(items) and items[length - 1] is known[-1]:
            known += items[length:]  # earlier notes share it, so that a log costs little
            self.latest, self.has_grown = (known, len(items)), True
        elif not _are_same(items, known):
            self.latest, self.has_grown = (list(items), len(items)), False
        return self.latest

    def restore(self, then: Any) -> Undo:
        items, (known, length) = self.items, then
        is_prefix = known is self.latest[0] and type(items) is list and len(items) >= length
        start = length if is_prefix else 0
        now = self._replace(start, known[start:length])

        def undo() -> None:
            added = items[length:] if type(items) is list else []
            if now or len(items) >= length or not is_prefix:  # else it is a tape, and was popped
                self._replace(min(start, len(items)), [*known[len(items) : start], *now, *added])

        return undo

    def _replace(self, start: int, new: list[Any]) -> list[Any]:
        items = self.items
        if isinstance(items, list):
            old, items[start:] = items[start:], new
        else:
            old = list(items)
            items.clear()
            items.extend(new)
        return old


class _Entries(_Part):
    """Some keys of a dict or attributes of an object, or the contents of a tuple of cells."""

    def __init__(self, owner: Any, keys: Iterable[Any]) -> None:
        self.owner, self.keys = owner, tuple(keys)
        self.has_slots = hasattr(type(owner), "__slots__")
        self.latest = self._read()

    def held(self) -> Any:
        return self.latest

    def _read(self) -> list[Any]:
        owner = self.owner
        if type(owner) is tuple:
            try:
                return [cell.cell_contents for cell in owner]
            except ValueError:
                return [Place(cell).get() for cell in owner]
        if not isinstance(owner, dict):
            owner = trees.attributes(owner) if self.has_slots else vars(owner)
        return list(map(owner.get, self.keys, itertools.repeat(UNBOUND)))

    def _write(self, key: Any, value: Any) -> None:
        owner = self.owner
        if type(owner) is tuple:
            Place(owner[key]).set(value)
        elif isinstance(owner, dict):
            owner.pop(key, None) if value is UNBOUND else operator.setitem(owner, key, value)
        else:
            base: Any = type if isinstance(owner, type) else object
            with contextlib.suppress(AttributeError):  # it is not there to be deleted
                base.__delattr__(owner, key) if value is UNBOUND else base.__setattr__(
                    owner, key, value
                )

    def refresh(self) -> Any:
        if not _are_same(now := self._read(), self.latest):
            self.latest = now
        return self.latest

    def restore(self, then: Any) -> Undo:
        now = self._read()
        changed = [k for k, x in enumerate(self.latest) if x is not then[k]]
        for k in changed:
            self._write(self.keys[k], then[k])

        def undo() -> None:
            after = self._read()
            for k in changed:
                is_counter = {type(x[k]) for x in (then, now, after)} == {int}
                self._write(self.keys[k], now[k] + after[k] - then[k] if is_counter else now[k])

        return undo


Noted = list[tuple[_Part, Any]]


def _arrays_in(x: Any) -> list[Any]:
    """The memory of a leaf."""
    if issubclass(type(x), np.ndarray):
        return [np.asarray(x)] if x.flags.writeable and not x.dtype.hasobject else []
    if is_packed_type(type(x)) and (found := trees.unpack(x)):
        return [y for part in found[1] for y in _arrays_in(part)]
    if is_foreign(x) and hasattr(x, "detach"):
        with contextlib.suppress(RuntimeError, TypeError):  # a tensor that NumPy cannot read
            return [x.detach().numpy()]
    return []


def _is_plain(x: Any) -> bool:
    """It leads to no code, and to no state but its own memory."""
    cls = type(x)
    return issubclass(cls, _DATA) or not (
        cls.__dictoffset__ or hasattr(cls, "__slots__") or hasattr(cls, "__len__") or callable(x)
    )


def _unpacked(values: Iterable[Any]) -> Iterator[Any]:
    for x in values:
        yield from _unpacked(x) if type(x) is tuple else (x,)


class States:
    """For one use of an operator, whose calls mostly read the same things."""

    def __init__(self) -> None:
        self._parts: dict[Hashable, _Part] = {}
        self._plans: dict[Hashable, tuple[Any, list[_Part]]] = {}

    def of_objects(self, objects: Sequence[Any]) -> Noted:
        objects = [x for x in objects if not _is_plain(x)]
        return self._noted(tuple(map(id, objects)), objects, None)

    def of_pullback(self, pullback: Any, own: Sequence[Any]) -> Noted:
        """A closure is new each time, unlike what it holds. Nobody else has the `own` arrays."""
        if type(pullback) is not FunctionType or not is_users(pullback):
            is_method = type(pullback) is MethodType
            key: Hashable = (
                (pullback.__func__, id(pullback.__self__)) if is_method else id(pullback)
            )
            return self._noted(key, [pullback], None)
        cells = pullback.__closure__ or ()
        variables = _Entries(cells, range(len(cells)))
        held = list(_unpacked([*variables.latest, pullback.__defaults__]))
        key = pullback.__code__, *(id(x) for x in held if not _is_plain(x))
        noted: Noted = [(variables, variables.latest)]
        others = set(map(id, own))
        noted += self._memory(x for x in held if type(x) is np.ndarray and id(x) not in others)
        return noted + self._noted(key, [pullback], pullback)

    def _noted(self, key: Hashable, roots: list[Any], closure: Any) -> Noted:
        if key in self._plans:
            parts = self._plans[key][1]
            before = [part.latest for part in parts]
            noted = [(part, part.refresh()) for part in parts]
            if not any(map(_leads_elsewhere, before, noted)):
                return noted + self._memory_of(noted)
        parts = [x for x in dict.fromkeys(self._plan(roots, closure)) if getattr(x, "keys", True)]
        self._plans[key] = roots, parts
        noted = [(part, part.refresh()) for part in parts]
        return noted + self._memory_of(noted)

    def _plan(self, roots: list[Any], closure: Any) -> Iterator[_Part]:
        readable = Readable(roots, ())
        for owner, parts in readable.found:
            for x in (owner, *parts.values()):
                if isinstance(x, list | collections.deque) and x is not readable.roots[0]:
                    yield self._part(id(x), _Items, x)
            if type(owner) is FunctionType:
                yield from self._variables(owner, owner is closure)
            elif isinstance(owner, dict):
                yield self._entries(owner, owner)
            elif isinstance(owner, ModuleType):
                yield self._entries(vars(owner), parts)
            elif isinstance(owner, type):
                bases = filter(is_users, owner.__mro__)
                yield from (self._entries(base, parts) for base in bases if parts)
            elif trees.is_object(owner):  # it may come to hide an attribute of its class
                names = [*parts, *(x for x in readable.names if hasattr(type(owner), x))]
                yield self._entries(owner, (x for x in dict.fromkeys(names) if x != "__class__"))

    def _variables(self, function: Any, is_new: bool) -> Iterator[_Part]:
        if is_users(function):
            yield self._entries(function.__globals__, mentions(function.__code__).variables)
            if (cells := function.__closure__) and not is_new:
                yield self._part(id(cells), _Entries, cells, range(len(cells)))

    def _entries(self, owner: Any, keys: Iterable[Any]) -> _Part:
        keys = tuple(keys)
        return self._part((id(owner), keys), _Entries, owner, keys)

    def _part(self, key: Hashable, kind: Callable[..., _Part], *args: Any) -> _Part:
        if key not in self._parts:
            self._parts[key] = kind(*args)
        return self._parts[key]

    def _memory_of(self, noted: Noted) -> Noted:
        """The arrays that these parts hold. They are found anew only when a part has changed."""
        found: Noted = []
        for part, now in noted:
            if part.arrays_of is now:
                for array in part.arrays:
                    found.append((array, array.refresh()))
            else:
                memory = self._memory(_unpacked(part.held()))
                part.arrays_of, part.arrays = now, [x for x, _ in memory]
                found += memory
        return found

    def _memory(self, values: Iterable[Any]) -> Noted:
        noted: Noted = []
        for x in values:
            for array in () if isinstance(x, _VALUES) else _arrays_in(x):
                key = array.ctypes.data, array.shape, array.strides, array.dtype
                is_known = key in self._parts
                part = self._part(key, _Contents, array)
                noted.append((part, part.refresh() if is_known else part.latest))
        return noted


class Watch:
    """Finds the floats that a call stores, other than in what it is given or returns."""

    def __init__(self, states: States, objects: Sequence[Any], constants: Sequence[Any]) -> None:
        self.objects, self.noted = objects, states.of_objects(objects)
        self.before = [*self._floats(), *constants]

    def _floats(self) -> Iterator[Any]:
        walk = Walk(*self.objects, through_globals=True, with_values=True)
        for x in walk.of_type(float, complex, np.inexact, np.ndarray, FunctionType):
            yield from x.__code__.co_consts if type(x) is FunctionType else (x,)

    def stored(self) -> list[Any]:
        known = set(map(id, self.before))
        found = [x for x in self._floats() if id(x) not in known]
        for part, then in self.noted:
            if isinstance(part, _Contents) and part.refresh() is not then:
                found.append(part.array)
        return [owner_of(x) for x in found if np.asarray(x).dtype.kind == "f"]


def _leads_elsewhere(before: Any, now: tuple[_Part, Any]) -> bool:
    """Whether a part has come to hold an object that was not looked into."""
    part, after = now
    if after is before or type(part) is _Contents:
        return False
    if type(part) is _Items:
        if after[0] is before[0]:
            return False
        before, after = before[0], after[0]
    known = set(map(id, before))
    return not all(map(_is_plain, _unpacked(x for x in after if id(x) not in known)))


def restore(noted: Noted, this_pass: Hashable, undoing: list[Undo]) -> None:
    """A pass is a run of derivatives with no call between. `undoing` gets what to call after."""
    for part, then in noted:
        if part.seen_in != this_pass:
            part.refresh()
            part.seen_in = this_pass
        if part.latest is not then:
            undoing.insert(0, part.restore(then))

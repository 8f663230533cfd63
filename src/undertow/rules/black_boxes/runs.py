"""One call of a black box on plain values, held to what its rule declares."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from undertow import trees
from undertow.backends.leaves import duplicate, is_generator
from undertow.errors import RuleError
from undertow.rules.black_boxes.state import SMALL, Noted, States, Watch
from undertow.rules.black_boxes.state import is_same as is_same
from undertow.tracing.tracers import DTYPES, NUMBER_TYPES
from undertow.trees.leaves import CONSTANTS, as_numpy, describe
from undertow.trees.structure import Mismatch, Structure, flatten

Slot = int | str  # an argument's position, or its keyword
Numbers = dict[int, Any]  # tangents or cotangents, by leaf
Use = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]  # (subject, args, kwargs)
_FLOATS = (float, np.float64, np.float32)
_ONE_LEAF = Structure.of_tuple(Structure.of_leaf(0))


class Box:
    """A function that undertow calls but cannot see into. As it stands it has no derivative."""

    is_differentiable = False
    jet: Any = None  # the user's rule for series
    bodies: Sequence[Any] = ()  # the user's functions that it calls, other than its subject
    allows_views = True  # of its arguments, for as long as nothing writes to either

    def __init__(self, name: str, function: Any, writes: Sequence[Slot] = ()) -> None:
        self.name, self.writes = name, writes
        self.key: Hashable = name  # under which its result types are kept
        self.function = function  # for the names of its parameters

    def forward(self, run: Run, subject: Any, args: Any, kwargs: Any) -> Any:
        return subject(*args, **kwargs)

    def runs_again(self, run: Run, given: Sequence[Any]) -> bool:
        """Whether its derivative starts from the arguments, and not from what the call keeps."""
        return True

    def push(self, run: Run, tangents: Numbers) -> Numbers:
        raise NotImplementedError

    def pull(self, run: Run, cotangents: Numbers, wanted: Sequence[int]) -> Numbers:
        raise NotImplementedError

    @functools.cached_property
    def parameters(self) -> list[str]:
        """The names of those that can be passed by position."""
        try:
            found = inspect.signature(self.function).parameters.values()
        except (TypeError, ValueError):  # compiled code seldom has a signature
            return []
        return [p.name for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]

    def written(self, args: Sequence[Any], kwargs: Collection[str]) -> tuple[Slot, ...]:
        """Where this call has the arguments that are declared to be written."""
        slots = []
        for declared in self.writes:
            pairs = enumerate(self.parameters)
            spellings = next((pair for pair in pairs if declared in pair), (declared,))
            slots += [s for s in spellings if (s < len(args) if type(s) is int else s in kwargs)]
        return tuple(slots)

    def label(self, slot: Slot) -> str:
        if isinstance(slot, int) and slot >= len(self.parameters):
            return f"argument {slot}"
        return f"argument {self.parameters[slot] if isinstance(slot, int) else slot}"


@dataclass(frozen=True)
class Call:
    """All that is known of a call before its numbers are."""

    box: Box
    subject: Structure  # the function to call
    args: Structure
    kwargs: Structure
    written: tuple[Slot, ...]
    varying: frozenset[int]  # the leaves that may have a derivative
    is_reversed: bool

    @functools.cached_property
    def arguments(self) -> dict[Slot, Structure]:
        return (self.args.parts or {}) | (self.kwargs.parts or {})

    @functools.cached_property
    def places(self) -> set[int]:
        return {*self.args.places(), *self.kwargs.places()}

    @functools.cached_property
    def slots(self) -> dict[int, Slot]:
        """The argument that each leaf belongs to."""
        return {k: slot for slot, structure in self.arguments.items() for k in structure.paths("")}

    @functools.cached_property
    def mutable(self) -> frozenset[int]:
        return frozenset(k for k, slot in self.slots.items() if slot in self.written)

    def label(self, leaf: int) -> str:
        if leaf not in self.slots:
            return "a value that is bound to the function"
        slot = self.slots[leaf]
        return self.arguments[slot].paths(self.box.label(slot))[leaf]


@dataclass(frozen=True)
class Alias:
    """A result that is a written argument, or an array in one."""

    structure: Structure  # among the outputs


def is_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype in DTYPES


def is_float(x: Any) -> bool:
    return type(x) in _FLOATS or (type(x) is np.ndarray and x.dtype.kind == "f")


def zero_like(x: Any) -> Any:
    return np.zeros(x.shape, x.dtype) if type(x) is np.ndarray else type(x)(0)


def is_close(a: Any, b: Any, tolerance: float, floor: float = 0.0) -> bool:
    """Relative to the largest number. `tolerance` is for float64, and its root for float32."""
    a, b = np.asarray(a), np.asarray(b)
    if a.dtype == b.dtype and is_same(a, b):
        return True
    tolerance **= 0.5 if np.float32 in (a.dtype, b.dtype) else 1
    slack = tolerance * np.max(np.abs(a), initial=floor, where=np.isfinite(a))
    return bool(np.allclose(a, b, rtol=0, atol=slack, equal_nan=True))


def _place(x: Any) -> Any:
    return (x.ctypes.data, x.shape, x.strides, x.dtype) if type(x) is np.ndarray else id(x)


def _result(x: Any) -> Any:
    return x if type(x) in NUMBER_TYPES else trees.harmless_array(as_numpy(x))


def _public_floats(x: Any, path: str, seen: set[int]) -> Iterator[tuple[str, bytes]]:
    if is_float(x):
        yield path, np.asarray(x).tobytes()
    elif id(x) not in seen:
        seen.add(id(x))
        for key, part in (trees.children(x) or {}).items():
            if not (isinstance(key, str) and key.startswith("_")):
                yield from _public_floats(part, path + trees.step(x, key), seen)


class Run:
    """The function gets copies, so what it keeps stays valid and what it writes can be seen.

    Its outputs are the result and then each written argument.
    """

    structure: Structure
    outputs: list[Any]

    def __init__(self, call: Call, given: Sequence[Any], copies: dict[Any, Any]) -> None:
        self.call, self.name = call, call.box.name
        self.states: States = copies.get(States) or copies.setdefault(States, States())
        self.state: Noted = []  # what its derivatives must find
        self.inputs = [self._copy(x, copies) if is_array(x) else x for x in given]
        self.objects = {id(x) for x in given if not (type(x) in NUMBER_TYPES or is_array(x))}
        self.generators = {k: duplicate(x) for k, x in enumerate(given) if is_generator(x)}
        self.origins: dict[int, int] = {}  # outputs that are inputs, changed in place
        self.views: list[tuple[int, int | None]] = []  # an output, and the input that it overlaps
        self.pullback: Any = None  # what the box keeps for the derivative
        self.stored: list[Any] = []  # floats that it has left in attributes or globals
        self.error: Exception | None = None

    @staticmethod
    def _copy(x: Any, copies: dict[Any, Any]) -> Any:
        """A large array that stays the same from call to call is copied once."""
        if x.nbytes <= SMALL:
            return x.copy("K")
        place = _place(x)
        if place not in copies or not is_same(copies[place], x):
            copies[place] = x.copy("K")
        return copies[place]

    def is_of(self, call: Call, given: Sequence[Any]) -> bool:
        """Whether a program that has started again is making this same call."""
        own = self.call
        if call is not own:
            if (call.box.name, call.args, call.kwargs) != (self.name, own.args, own.kwargs):
                return False
        return all(
            np.shape(a) == np.shape(b)
            and (is_close(a, b, 1e-8) if is_float(a) and is_float(b) else np.array_equal(a, b))
            for a, b in zip(self.inputs, given)
            if is_array(a) or type(a) in NUMBER_TYPES
        )

    def refuse(self, cause: str, fix: str) -> NoReturn:
        raise RuleError(cause, fix)

    def start(self, given: Sequence[Any], is_watchful: bool) -> None:
        """With `is_watchful`, also looks for writes inside objects that are passed whole."""
        call = self.call
        leaves = list(self.inputs)
        for k in call.mutable:
            self._require_apart(k, given)
            leaves[k] = leaves[k].copy("K") if is_array(leaves[k]) else leaves[k]
        watched = self._floats_in_objects() if is_watchful and call.varying else None
        if call.varying and call.box.is_differentiable and call.box.runs_again(self, given):
            self.note_state(given)
        watch = self._watch(given) if is_watchful and call.box.is_differentiable else None
        outputs = self._use(functools.partial(call.box.forward, self), leaves, given)
        self.stored = watch.stored() if watch else []
        if watched is not None:
            for path, _ in self._floats_in_objects() - watched:
                self._undeclared(path)
        try:
            self._take(outputs, leaves, given)
        except Mismatch as mismatch:
            self.refuse(f"in the result of {self.name}, {mismatch}", "return plain data")

    def _watch(self, given: Sequence[Any]) -> Watch:
        call = self.call
        objects = [x for x in given if not (type(x) in NUMBER_TYPES or is_array(x))]
        constants = [x for k, x in enumerate(self.inputs) if k not in call.varying]
        return Watch(self.states, [*call.box.bodies, *objects], constants)

    def note_state(self, given: Sequence[Any]) -> None:
        self.state = self.states.of_objects([*self.call.box.bodies, *given])

    def again(self, use: Use) -> tuple[Any, ...]:
        """Calls `use` on the arguments as they first were. Returns its result and those written."""
        leaves = [x.copy("K") if is_array(x) else x for x in self.inputs]
        for k, generator in self.generators.items():
            leaves[k] = duplicate(generator)
            self.objects.add(id(leaves[k]))
        return self._use(use, leaves, self.inputs)

    def _use(self, use: Use, leaves: list[Any], reference: Sequence[Any]) -> tuple[Any, ...]:
        call = self.call
        args, kwargs = call.args.build(leaves), call.kwargs.build(leaves)
        result = use(call.subject.build(leaves), args, kwargs)
        for k, x in enumerate(leaves):
            if is_array(x) and k not in call.mutable:
                if x.shape != reference[k].shape or not is_same(x, reference[k]):
                    self._undeclared(call.label(k))
        written = {}
        for slot, structure in call.arguments.items():
            argument = args[slot] if isinstance(slot, int) else kwargs[slot]
            if slot in call.written:
                written[slot] = argument
            elif structure.cls and not self._is_intact(argument, structure, leaves):
                self._undeclared(call.box.label(slot))
        return result, *map(written.get, call.written)

    def _is_whole(self, x: Any) -> bool:
        return id(x) in self.objects

    def _is_intact(self, argument: Any, structure: Structure, leaves: list[Any]) -> bool:
        found: list[Any] = []
        return flatten(argument, found, self._is_whole).key == structure.key and all(
            x is leaves[k] or (x == leaves[k] if is_float(x) and not is_array(x) else False)
            or (is_array(x) and _place(x) == _place(leaves[k]))
            for x, k in zip(found, structure.paths(""))
        )  # fmt: skip

    def _floats_in_objects(self) -> set[tuple[str, bytes]]:
        objects = [(k, x) for k, x in enumerate(self.inputs) if trees.is_object(x)]
        return {pair for k, x in objects for pair in _public_floats(x, self.call.label(k), set())}

    def _undeclared(self, what: str) -> NoReturn:
        self.refuse(
            f"{self.name}, or its rule, changes {what}, and the rule does not declare that",
            "name the argument in the rule's `writes=`, or let the function work on a copy",
        )

    def _require_apart(self, written: int, given: Sequence[Any]) -> None:
        for k, x in enumerate(given):
            if k != written and is_array(x) and is_array(given[written]):
                if np.shares_memory(x, given[written]):
                    self.refuse(
                        f"{self.name} writes to {self.call.label(written)}, which shares memory "
                        f"with {self.call.label(k)}, and its rule takes them to be separate",
                        "pass a copy of one",
                    )

    def _take(self, outputs: tuple[Any, ...], leaves: list[Any], given: Sequence[Any]) -> None:
        result, *written = outputs
        if not written and (type(result) in NUMBER_TYPES or is_array(result)):  # the usual case
            self.structure, self.outputs = (
                _ONE_LEAF,
                [result.copy() if is_array(result) else result],
            )
            if type(result) is np.ndarray:
                self._note_views(0, [result], leaves)
            return
        found: list[Any] = []
        structures = [flatten(x, found, self._is_whole) for x in written]
        aliases = {id(x): Alias(Structure.of_leaf(j)) for j, x in enumerate(found) if is_array(x)}
        for x, structure in zip(written, structures):
            if structure.index is None:
                aliases[id(x)] = Alias(structure)
        count, converts = len(found), self.call.box.is_differentiable and self.call.varying
        first = flatten(
            result,
            found,
            lambda x: type(x) is Alias or self._is_whole(x),
            lambda x: aliases.get(id(x)) or (_result(x) if converts else x),
        )
        self.structure = Structure.of_tuple(first, *structures)
        self.outputs = [x.copy() if is_array(x) else x for x in found]
        places = {_place(leaves[k]): k for k in self.call.mutable if is_array(leaves[k])}
        for j, x in enumerate(found):
            if is_array(x) and j < count and _place(x) in places:
                self.origins[j] = places.pop(_place(x))
            elif is_array(x):
                self._note_views(j, found, leaves)
            elif not (type(x) in NUMBER_TYPES or isinstance(x, (*CONSTANTS, Alias))):
                self._take_object(j, leaves)
        for k in places.values():
            if not is_same(leaves[k], given[k]):
                self.refuse(
                    f"{self.name} writes to {self.call.label(k)} and then replaces it",
                    "do only one of the two",
                )

    def _note_views(self, j: int, found: list[Any], leaves: list[Any]) -> None:
        for k, x in enumerate(leaves):
            if is_array(x) and np.may_share_memory(x, found[j]):
                if not self.call.box.allows_views:
                    self.refuse(
                        f"{self.name} returns a view of {self.call.label(k)}, an alias that its "
                        "rule knows nothing of",
                        "return a copy",
                    )
                self.views.append((j, k))
        for other, x in enumerate(found[:j]):
            if is_array(x) and np.may_share_memory(x, found[j]) and np.shares_memory(x, found[j]):
                self.views += [(j, None), (other, None)]

    def _take_object(self, j: int, leaves: list[Any]) -> None:
        x = self.outputs[j]
        if self._is_whole(x):
            self.origins[j] = next(k for k, leaf in enumerate(leaves) if leaf is x)
        elif self.call.varying and self.call.box.is_differentiable:
            self.refuse(
                f"{self.name} returns {describe(x)}, for which there is no tangent",
                "return float32 or float64 numbers and arrays, or containers or objects of them",
            )

    def floats(self) -> list[int]:
        """The outputs that have tangents."""
        return [j for j, x in enumerate(self.outputs) if is_float(x)]

"""Calls that a staged program hands back to Python: `print`, and unknown code on passive data.

A concrete run notes the signature of each, so that the next staging knows what it returns.
"""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

from undertow import trees
from undertow.capture.guards.outside import outside_of
from undertow.capture.interpreter.callables import module_of
from undertow.capture.python_calls.call import PythonCall, emit_effect
from undertow.capture.python_calls.callouts import Callouts
from undertow.capture.python_calls.log import Log, current_log, running
from undertow.capture.python_calls.marshalling import Filler, Marshaller
from undertow.capture.python_calls.rehearsal import Call, quietly
from undertow.capture.python_calls.signatures import (
    ONE_LEAF,
    Constant,
    Leaf,
    Signature,
    as_result,
    leaf_of,
)
from undertow.capture.python_calls.writes import Writes, WriteWatcher, repeat_writes
from undertow.capture.recording import files
from undertow.capture.syntax.templates import HOOKS
from undertow.errors import CheckFailed, is_installed
from undertow.ir.nodes import FALSE, INT, Type, Value
from undertow.tracing.locations import user_location
from undertow.tracing.signals import CannotStage
from undertow.tracing.text import Text
from undertow.tracing.trace import Trace, tracing
from undertow.tracing.tracers import Method
from undertow.trees.structure import Structure, flatten

_CONSTANTS = NoneType, str, bytes, int, float, complex, np.generic, np.dtype, type, slice, range
NONE = Constant(None)


class Logged(NamedTuple):
    site: Hashable
    result: Any
    error: BaseException | None
    writes: Writes


class Handle:
    """Stands for a random generator that an opaque call made, and that only others can use."""

    def __init__(self, cls: type) -> None:
        self._cls = cls
        # Of its bit generator. As an operand, it shows the passes who uses the generator.
        self._address: Value | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._cls

    def __getattr__(self, name: str) -> Any:
        if not callable(member := getattr(self._cls, name)):
            raise CannotStage(f"`{name}` of a random generator is read")
        return Method(member, self)


def is_random_generator(cls: Any) -> bool:
    is_numpy = isinstance(cls, type) and cls.__module__.startswith("numpy.random")
    return is_numpy and cls.__name__ in ("Generator", "RandomState")


def site_of(name: str) -> Hashable:
    return user_location(), name


def is_upcoming(log: Log, site: Hashable) -> bool:
    calls, index = log.opaque.calls, log.opaque.index
    if log.offset is not None:  # another path may have left calls out
        later = (k for k in range(index, len(calls)) if calls[k].site == site)
        if (k := next(later, index)) > index:
            calls.insert(index, calls.pop(k))
    return index < len(calls) and calls[index].site == site


def is_logged(name: str) -> bool:
    """Whether an abandoned run has already made this call."""
    return running.log is not None and is_upcoming(running.log, site_of(name))


def _is_leaf(x: Any) -> bool:
    """Only a tuple that holds nothing but its items can be made again from them."""
    has_items = type(x) is tuple or (isinstance(x, tuple) and "__slots__" in vars(type(x)))
    return not has_items or hasattr(x, "__dict__")


def _flattened(result: Any) -> tuple[Structure, list[Any]]:
    if not isinstance(result, tuple):
        return ONE_LEAF, [result]
    leaves: list[Any] = []
    return flatten(result, leaves, _is_leaf, unpacks=False), leaves


def _is_a_value(x: Any) -> bool:
    """Such as a unit. What Python hashes by its contents is as good as any that equals it."""
    return x is None or (trees.is_object(x) and type(type(x).__hash__) is FunctionType)


def _signature_of(result: Any) -> Signature | None:
    structure, leaves = _flattened(result)
    found: list[Any] = [Constant(x) if _is_a_value(x) else leaf_of(x) for x in leaves]
    return Signature(structure, tuple(found)) if all(found) else None


def _references(function: Callable[[], Any]) -> tuple[Any, list[int]]:
    """The result, and how many references there are to the memory of each array in it."""
    box = [function()]
    parts = box[0] if isinstance(box[0], tuple) else box
    arrays = [k for k in range(len(parts)) if type(parts[k]) is np.ndarray]
    counts = [sys.getrefcount(parts[k]) for k in arrays]
    counts += [sys.getrefcount(parts[k].base) for k in arrays if parts[k].base is not None]
    return box[0], counts


_UNSHARED = _references(lambda: np.empty(1))[1][0]


def _repeated(log: Log, call: Call) -> Any:
    """What the upcoming call returned, raised and wrote, without making it again."""
    site, result, error, writes = log.opaque.take()
    if writes:
        repeat_writes(writes, call, log.objects)
        log.result_types[site] = None
    if error is not None:
        raise error
    has_arrays = isinstance(result, np.ndarray | tuple) and _signature_of(result)
    return copy.deepcopy(result) if has_arrays else result


def call_for_real(name: str, function: Call) -> Any:
    """During concrete capture."""
    log = running.log
    if log is None:
        return function()
    if log.is_silent:
        return quietly(function, log.undo)
    site = site_of(name)
    if is_upcoming(log, site):
        make = functools.partial(_repeated, log, function)
    else:
        method = log.transcript.perform if log.offset is None else log.transcript.repeat
        make = functools.partial(method, site, function, log.undo)
    result, references = _references(make)
    # A staged program gets a copy, so it would miss writes to an array that others hold too.
    signature = _signature_of(result) if all(n <= _UNSHARED for n in references) else None
    is_steady = log.result_types.get(site, signature) == signature
    log.result_types[site] = signature if is_steady else None
    return result


def is_library_function(x: Any) -> bool:
    """Not a closure made during this capture, nor a wrapper of one."""
    if type(x) is FunctionType:
        return is_installed(x.__code__.co_filename) and HOOKS not in x.__code__.co_freevars
    return (
        callable(x)
        and not trees.is_python_class(type(x))
        and type(x) not in (MethodType, functools.partial)
    )


class _Arguments(Marshaller):
    def __init__(self, trace: Trace) -> None:
        super().__init__(outside_of(trace))
        self.trace = trace

    def leaf(self, x: Any) -> Filler:
        if issubclass(type(x), Text):
            parts = self.filler(x.parts)
            return lambda given: x.make(*parts(given))
        if type(x) is Handle:
            if x._address is None or not x._address.in_scope:
                raise CannotStage("a random generator is used outside the block that made it")
            self.operands.append(x._address)
            return lambda given: (next(given), current_log().handles[x])[1]
        if self.is_outside(x) and not self.is_operand(x):
            Callouts.of(self.trace).show_to_opaque_code(x)
        return super().leaf(x)

    def require_constant(self, x: Any) -> None:
        # A generator that is no outside object is the one behind the functions of `numpy.random`.
        is_shared = isinstance(x, (*_CONSTANTS, ModuleType)) or is_random_generator(type(x))
        if not (is_shared or is_library_function(x)):
            raise CannotStage(f"a {x.__class__.__name__} is passed to code that cannot be compiled")


@dataclass(eq=False, repr=False)
class OpaqueCall(PythonCall):
    name: str
    site: Hashable
    fill: Filler
    signature: Signature
    shows_floats: bool
    may_read: bool
    stream: Any  # of a draw that can be part of a longer one: the generator, method and parameters

    def results(self, *operands: Any) -> Sequence[Any]:
        log, name, (function, args, kwargs) = current_log(), self.name, self.fill(iter(operands))
        call = functools.partial(function, *args, **kwargs)
        if self.shows_floats:
            log.streams.update((id(x), x) for x in files.streams_shown(args, kwargs))
        elif self.may_read and log.streams and files.may_read_back(log.streams.values(), call):
            raise CheckFailed(f"{name} may read numbers that this call has printed")
        if not is_upcoming(log, self.site):
            log.opaque.insert(self._made(log, call))
        _, result, error, writes = log.opaque.take()
        if writes:  # to copies. Python will repeat them on the real ones.
            raise CheckFailed(f"{name} changed one of its arguments")
        if error is not None:
            raise CheckFailed(f"{name} raised {error!r}")
        return self.unpacked(result)

    def unpacked(self, result: Any) -> Sequence[Any]:
        structure, leaves = _flattened(result)
        if not self.signature.fits(structure, leaves):
            raise CheckFailed(f"{self.name} returned another type or shape than before")
        kinds = self.signature.leaves
        return [as_result(x) for x, kind in zip(leaves, kinds) if type(kind) is not Constant]

    def _made(self, log: Log, call: Call) -> Logged:
        watcher, result, error = WriteWatcher(call, log.objects), None, None
        try:
            with tracing(None):
                is_real = log.offset is None and not log.is_silent
                result = call() if is_real else quietly(call, log.undo)
        except CannotStage as stop:
            raise stop.refusal from None
        except Exception as raised:
            error = raised
        return Logged(self.site, result, error, watcher.end())


@dataclass(eq=False, repr=False)
class _NewGenerator(OpaqueCall):
    """A last operand says whether it is private: then every run makes its own, with no log."""

    handle: Handle

    def results(self, *operands: Any) -> Sequence[Any]:
        if not operands[-1]:
            return super().results(*operands)
        function, args, kwargs = self.fill(iter(operands))
        return self.unpacked(function(*args, **kwargs))

    def unpacked(self, result: Any) -> Sequence[Any]:
        current_log().handles[self.handle] = result
        bits = getattr(result, "bit_generator", None)
        return [np.int64(0 if bits is None else bits.ctypes.bit_generator.value)]


def stage_call(
    trace: Trace,
    name: str,
    function: Any,
    args: Any,
    kwargs: Any,
    returns: Signature | Leaf,
    only_displays: bool = False,
    stream: Hashable = None,
    **marks: Any,
) -> Any:
    """Emit the call. With `only_displays` it may be given differentiated values."""
    arguments = _Arguments(trace)
    fill, operands = arguments.filler((function, args, kwargs)), arguments.operands
    shows_floats = only_displays and any(x.is_inexact for x in operands)
    may_read = not (only_displays or module_of(function).startswith("numpy.random"))
    signature = returns if isinstance(returns, Signature) else Signature(ONE_LEAF, (returns,))
    parts = name, site_of(name), fill, signature, shows_floats, may_read, stream
    if isinstance(returns, type) and is_random_generator(returns):
        making = _NewGenerator(*parts, handle := Handle(returns))
        given = [*operands, FALSE]
        (handle._address,) = emit_effect(making, name, given, [Type(INT)], False, **marks)
        return handle
    types = signature.types()
    values = emit_effect(
        OpaqueCall(*parts), name, operands, [*types.values()], only_displays, **marks
    )
    leaves = signature.traced(dict(zip(types, values)))
    return signature.structure.build(
        [trace.guarded(x) if trees.is_object(x) else x for x in leaves]
    )

"""Runs functions that have no source, as in a piped script, with their globals substituted.

Calls still reach the hooks, through stand-ins for modules and functions. Control flow and
stores do not: loops unroll, and every float array that the function can name is traced.
"""

from __future__ import annotations

import dataclasses
import dis
import functools
import inspect
import sys
import warnings
import weakref
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, cast

import numpy as np

from undertow import trees
from undertow.capture.interpreter import attributes, compiled, operations
from undertow.capture.recording.marks import Marks
from undertow.capture.syntax.source import nested_code
from undertow.tracing.journal import UNBOUND, Place
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import Extension, Trace, call, state
from undertow.tracing.tracers import ARITHMETIC, is_traced

MOST_OPERATIONS = 5000  # of a staged function, whose loops are all unrolled
_warned: weakref.WeakSet[CodeType] = weakref.WeakSet()


class _Exposed(Extension):
    def __init__(self, trace: Trace) -> None:
        self.stand_ins: dict[int, _Instance] = {}  # by the id of the object
        self.lists: list[list[Any]] = []  # that hold those for the moment
        self.has_warned = False


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        return _exposed(attributes.attribute(self.__module, name))

    __dict__ = property(lambda self: self.__getattr__("__dict__"))


class _Callable(compiled.Hooked):
    """Also passes for a class, as in `isinstance(x, float)` and `dtype=float`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _exposed(super().__call__(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and isinstance(self.function, type):
            return np.dtype(self.function)
        return _exposed(attributes.attribute(self.function, name))

    __dict__ = property(lambda self: self.__getattr__("__dict__"))

    def __setattr__(self, name: str, value: Any) -> None:
        attributes.set_attribute(self.function, name, compiled.unhooked(value))

    def __eq__(self, other: object) -> bool:
        return bool(self.function == compiled.unhooked(other))

    def __hash__(self) -> int:
        return hash(self.function)

    def __or__(self, other: Any) -> Any:
        return self.function | compiled.unhooked(other)


class _Instance(_Callable):
    """Stands for an object, so that its methods and operators are reached through the hooks."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.function)

    def __getattribute__(self, name: str) -> Any:
        # Called by name, as in `super().__init__()`, these are the object's and not this class's.
        if name in ("__init__", "__call__", "__setattr__"):
            return self.__getattr__(name)
        return object.__getattribute__(self, name)

    def __getitem__(self, key: Any) -> Any:
        return _exposed(operations.item(self.function, compiled.unhooked(key)))

    def __setitem__(self, key: Any, value: Any) -> None:
        operations.set_item(self.function, *compiled.unhooked((key, value)))

    def __iter__(self) -> Iterator[Any]:
        return map(_exposed, operations.iterate(self.function))

    def __enter__(self) -> Any:
        return self.__getattr__("__enter__")()

    def __exit__(self, *details: Any) -> Any:
        return self.__getattr__("__exit__")(*details)

    __hash__ = _Callable.__hash__


def _delegating(function: Any, reflected: bool = False) -> Any:
    def method(self: _Instance, *others: Any) -> Any:
        return _Callable(function)(*((*others, self) if reflected else (self, *others)))

    return method


def _operator(name: str) -> Any:
    hook = operations.unary if name in ("neg", "pos", "invert") else operations.binary
    return (
        functools.partial(operations.in_place, name[1:])
        if name[1:] in ARITHMETIC and name[0] == "i"
        else functools.partial(hook, name)
    )


for _name in (
    *ARITHMETIC,
    *(f"i{name}" for name in ARITHMETIC),
    *"lt le gt ge neg pos invert".split(),
):
    setattr(
        _Instance,
        f"__{_name}__",
        _delegating(lambda *operands, name=_name: _operator(name)(*operands)),
    )
for _name in ARITHMETIC:
    setattr(
        _Instance,
        f"__r{_name}__",
        _delegating(lambda *operands, name=_name: _operator(name)(*operands), reflected=True),
    )
for _builtin in (len, abs, bool, str, repr, float):
    setattr(_Instance, f"__{_builtin.__name__}__", _delegating(_builtin))


@functools.lru_cache(maxsize=256)
def _class_stand_in(cls: Any) -> _Callable:
    return _Callable(cls)  # always the same one, so that `type(x) is float` holds


def _super(*args: Any) -> Any:
    frame = sys._getframe(1)
    args = args or (frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]])
    return _Instance(super(*compiled.unhooked(args)))


def _exposed(x: Any) -> Any:
    trace = state.trace
    if trace is None or is_traced(x) or isinstance(x, compiled.Hooked):
        return x
    if trace.has_marks:
        Marks.of(trace).note_exposed(x)
    if type(x) is np.ndarray:
        return trace.adopt_buffer(x) if x.dtype.kind == "f" else x
    if type(x) is tuple:
        return tuple(map(_exposed, x))
    if isinstance(x, ModuleType):
        return _Module(x)
    if x is super:
        return _super
    if isinstance(x, type):
        return x if issubclass(x, BaseException) else _class_stand_in(cast(Any, x))
    if trees.is_object(x):
        return _Exposed.of(trace).stand_ins.setdefault(id(x), _Instance(x))
    if callable(x):
        return _Callable(x)
    if type(x) is list and any(map(trees.is_object, x)) and not trace.stages:
        x[:] = map(_exposed, x)  # undone when the function returns
        _Exposed.of(trace).lists.append(x)
    trace.holds_tracers(x)
    trace.python.hand_over(x)
    return x


class _Globals(dict[str, Any]):
    """Holds what the function assigns. Every other name is read through the hooks."""

    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(__builtins__=real.get("__builtins__"), __name__=real.get("__name__", ""))
        self.real = real

    def __missing__(self, name: str) -> Any:
        trace = state.trace
        if trace and trace.stages and len(trace.builder.blocks[-1].ops) > MOST_OPERATIONS:
            raise CannotStage("a function without source has a long loop")
        value = attributes.read_global(self.real, name)
        if trace and any(value is function for function in (globals, locals, eval, exec)):
            trace.refuse(f"a function without source calls {name}()", "define it in a file")
        return _exposed(value)


@functools.lru_cache(maxsize=1024)
def _opcodes(code: CodeType) -> frozenset[str]:
    return frozenset(i.opname for inner in nested_code(code) for i in dis.get_instructions(inner))


def call_without_source(trace: Trace, function: FunctionType, args: Any, kwargs: Any) -> Any:
    code = function.__code__
    if isinstance(function.__globals__, _Globals):  # defined inside one that is already running
        return function(*args, **kwargs)
    if (
        code.co_name == "__init__"
        and args
        and dataclasses.is_dataclass(args[0])
        and code.co_filename == "<string>"
    ):
        return _initialise_dataclass(trace, function, args, kwargs)
    opcodes = _opcodes(code)
    assigns_cells = bool(code.co_freevars) and "STORE_DEREF" in opcodes
    has_loop = any(name.startswith(("JUMP_BACKWARD", "POP_JUMP_BACKWARD")) for name in opcodes)
    if assigns_cells or opcodes & {"STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME"}:
        trace.cannot_stage(
            f"{code.co_name} has no source, and it imports or assigns outer variables"
        )
    exposed = _Exposed.of(trace)
    if has_loop and code not in _warned:
        if not exposed.has_warned:
            _warn(code)
        _warned.add(code)
        exposed.has_warned = True
    lists = len(exposed.lists)
    real_cells, defaults, keyword_defaults = trace.python.closure_of(function)
    contents = [Place(cell).get() for cell in real_cells]
    shown = [
        x if x is UNBOUND else see(x) if name == "__class__" else _exposed(see(x))
        for name, x in zip(code.co_freevars, contents)
    ]
    cells = tuple(CellType() if x is UNBOUND else CellType(x) for x in shown)
    namespace = _Globals(function.__globals__)
    copy = FunctionType(code, namespace, function.__name__, defaults and _exposed(defaults), cells)
    copy.__kwdefaults__ = keyword_defaults
    args, kwargs = _exposed(tuple(args)), {name: _exposed(x) for name, x in kwargs.items()}
    try:
        with trace.python.without_hooks(code.co_name, nested_code(code)):
            return compiled.unhooked(copy(*args, **kwargs))
    finally:
        trace.journal.take_back()
        while len(exposed.lists) > lists:
            compiled.unhooked(exposed.lists.pop())
        for name in namespace.keys() - {"__builtins__", "__name__"}:
            attributes.write_global(namespace.real, name, compiled.unhooked(namespace[name]))
        for real, cell, before in zip(real_cells, cells, shown):
            if (after := Place(cell).get()) is not before:
                Place(real).set(compiled.unhooked(after))
                trace.holds_tracers(real)


def _warn(code: CodeType) -> None:
    warnings.warn_explicit(
        f"undertow cannot find the source of {code.co_qualname}, so its loops are traced one "
        "trip at a time. The result is right; for speed, define the function in a file.",
        RuntimeWarning,
        code.co_filename,
        code.co_firstlineno,
    )


def _initialise_dataclass(trace: Trace, init: FunctionType, args: Any, kwargs: Any) -> None:
    """What the generated `__init__` does, with `__post_init__` hooked."""

    instance = args[0]
    owner: Any = next(cls for cls in type(instance).__mro__ if vars(cls).get("__init__") is init)
    given = inspect.signature(init).bind(*args, **kwargs).arguments
    extras = []
    for field in owner.__dataclass_fields__.values():
        is_stored = field in dataclasses.fields(owner)
        if field.name in given:
            value = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            value = call(trace.guarded(field.default_factory))
        elif field.default is not dataclasses.MISSING and (
            is_stored or field.name in init.__code__.co_varnames
        ):
            value = trace.guarded(field.default)
        else:
            continue
        if not is_stored:
            extras.append(value)
        elif owner.__dataclass_params__.frozen:
            attributes.set_attribute_directly(instance, field.name, value)
        else:
            attributes.set_attribute(instance, field.name, value)
    if hasattr(owner, "__post_init__"):
        call(attributes.attribute(instance, "__post_init__"), *extras)

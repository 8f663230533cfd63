"""The callable that an operator such as `grad` returns, and the base of those operators."""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from undertow.backends.selection import ENGINES, levels, require_order
from undertow.capture.guards.outside import outside_of
from undertow.capture.interpreter.attributes import attribute
from undertow.capture.program import Goal
from undertow.errors import UnsupportedError
from undertow.operators.buffers import fill
from undertow.runtime.dispatch import Dispatcher, Options, dispatcher, identity
from undertow.runtime.settling.reruns import is_outermost, settled_inside
from undertow.runtime.tracebacks import hide_own_frames
from undertow.tracing.locations import user_location
from undertow.tracing.trace import NOT_COMPILED, SelfTracing, call, current, state
from undertow.transforms import pipeline
from undertow.transforms.pipeline import Derivative

Function = Callable[..., Any]
Args = tuple[Any, ...]
Keywords = dict[str, Any]


@dataclass(frozen=True)
class Operator:
    """The settings of an operator. Equal ones share their compiled code.

    A subclass has two back halves. `inside` works on tracers, and at top level it is what is
    compiled. `by_backend` works with a `Backend`.
    """

    backend: Any
    # Makes a function one operation of a capture, with a backend's derivative. `rules` sets it.
    black_box: ClassVar[Callable[[Any, Any], Callable[..., Any]]]

    @property
    def order(self) -> int:
        """How many derivatives it takes."""
        return 1

    def inside(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        raise NotImplementedError

    def by_backend(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        raise NotImplementedError

    def options(self) -> Options:
        return Options(Goal(operator=self), self.backend)

    def dispatcher_for(self, f: Function) -> Dispatcher | None:
        """None if calls at top level are not compiled."""
        if self.backend in ENGINES:
            return dispatcher(f, self.options())
        self.on_engine(f)
        return None

    def on_engine(self, f: Function) -> Self | None:
        """Checks a backend that names no engine. A `SecondOrder` may leave all the work to one."""
        if not callable(f):
            raise TypeError(f"expected a function, not a {type(f).__name__}")
        if isinstance(engine := levels(self.backend)[self.order < 2], str):
            return replace(self, backend=engine)
        if needs := [name for name in ("debug", "memory_limit") if getattr(self, name, None)]:
            raise ValueError(
                f"{needs[0]} works on undertow's own programs, so it needs the backend 'auto', "
                f"'native' or 'eager', not {self.backend!r}"
            )
        return None

    def derivative(self) -> Derivative:
        """What is applied to the program that is captured with `options`."""
        return pipeline.value

    def present(self, result: Any, tangent: Any) -> Any:
        """What the user gets, from that program's result and its arguments' tangent."""
        return result

    def place_of_derivative(self) -> int | None:
        """Where the derivative is in what the user gets, unless it is all of it."""
        return None

    def __call__(self, f: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Apply to one call of `f`, at top level or inside a capture."""
        if self.backend not in ENGINES:
            return self._with_backend(f, args, kwargs)
        trace = state.trace
        if trace is None:
            found = dispatcher(f, self.options())
            both = found.fast_path(f, args, kwargs) or found.run(self.derivative(), f, args, kwargs)
            return self.present(*both)
        return self._settled(self._perhaps_compiled, f, args, kwargs)

    def _with_backend(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        if own := self.on_engine(f):
            return own(f, *args, **kwargs)
        if state.trace is None:
            with as_the_users_error():
                return self.by_backend(f, args, kwargs)
        backend: Any = "finite"  # which leaves NumPy's arrays as they are
        if state.trace.modes:
            require_order(self.backend, self.order + 1)
            backend = levels(self.backend)[self.order == 0]
        return Operator.black_box(applied, backend)(self, f, *args, **kwargs)

    def outermost(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        """What a capture that was started for this operator runs."""
        return self._settled(self.inside, f, args, kwargs)

    def _settled(self, apply: Callable[..., Any], *arguments: Any) -> Any:
        if self.order and is_outermost():
            return settled_inside(functools.partial(apply, *arguments))
        return apply(*arguments)

    def _perhaps_compiled(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        trace = current()
        if trace.compiler:
            what = f"the derivative of {getattr(f, '__name__', 'a function')}"
            key, part = (self, identity(f)), functools.partial(_inside, self)
            result = trace.run_compiled(key, what, part, (f, *args), kwargs)
            if result is not NOT_COMPILED:
                return result
        return self.inside(f, args, kwargs)


@contextlib.contextmanager
def as_the_users_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, UnsupportedError) and error.location is None:
            error.location = user_location()
        hide_own_frames(error)
        raise


def applied(operator: Operator, f: Function, /, *args: Any, **kwargs: Any) -> Any:
    """With `f` as an argument, which is copied and guarded like the others."""
    return operator(f, *args, **kwargs)


def _inside(operator: Operator, f: Function, /, *args: Any, **kwargs: Any) -> Any:
    return _pinned(operator).inside(f, args, kwargs)


def _pinned(operator: Operator) -> Operator:
    """Specialise the program that is being staged on these settings."""
    outside = outside_of(current())
    if outside and outside.owns(operator):
        source, known = outside.source_of(operator), outside.guard.constant(operator)
        outside.guard.require(f"{source} is {known} or {source} == {known}")
    return operator


class Derived(SelfTracing):
    """`operator` applied to `function`, with `leading` put before the arguments of each call."""

    def __init__(self, operator: Operator, function: Callable[..., Any], *leading: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self.operator, self.function, self.leading = operator, function, leading
        self._dispatcher = operator.dispatcher_for(function)
        self._made_in = state.trace

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if state.trace is not None:
            operator, function, leading = self._parts()
            return operator(function, *leading, *args, **kwargs)
        found, f = self._dispatcher, self.function
        if self.leading:
            args = self.leading + args
        if found is None:
            return self.operator(f, *args, **kwargs)
        result, tangent = found.fast_path(f, args, kwargs) or found.run(
            self.operator.derivative(), f, args, kwargs
        )
        return self.operator.present(result, tangent)

    def _parts(self) -> tuple[Operator, Any, Args]:
        """Read so that the guard sees them."""
        trace = current()
        is_known = self._made_in is trace or str(self.__module__).startswith("undertow.")
        if outside_of(trace) and not is_known and not trace.is_outside(self):
            trace.cannot_stage("a derivative is called where undertow cannot follow")
        operator = _pinned(attribute(self, "operator"))
        return operator, attribute(self, "function"), attribute(self, "leading")

    def __get__(self, instance: Any, owner: type | None = None) -> Derived:
        if instance is None:
            return self
        bound = object.__new__(Derived)
        vars(bound).update(vars(self), _made_in=state.trace)
        if state.trace is not None:
            bound.operator, bound.function, bound.leading = self._parts()
        bound.leading += (instance,)
        return bound

    def __repr__(self) -> str:
        return f"<{type(self.operator).__name__} of {self.function!r}>"

    def __reduce__(self) -> Any:
        found: Any = sys.modules.get(self.__module__)
        name = getattr(self, "__qualname__", "")
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:  # as a decorator it has taken the function's name
            if self.__module__ != "__main__":
                return name
            # A worker may not have the script. Then cloudpickle sends the function by value.
            self.function.__qualname__ = f"{name}.function"
        if isinstance(found, Derived) and found.function is self.function and self.leading:
            return found.__get__, (self.leading[-1],)
        return Derived, (self.operator, self.function, *self.leading)

    def __deepcopy__(self, memo: dict[int, Any]) -> Derived:
        return Derived(self.operator, *copy.deepcopy((self.function, *self.leading), memo))

    def prepare(self, /, *args: Any, **kwargs: Any) -> Derived:
        """Compile now for arguments like these, without running anything. Returns itself."""
        if state.trace is None and self.operator.backend not in ENGINES:
            # Other tools compile, if at all, when they are first called.
            if own := self.operator.on_engine(self.function):
                Derived(own, self.function, *self.leading).prepare(*args, **kwargs)
        elif state.trace is None and self._dispatcher is not None:
            try:
                derivative = self.operator.derivative()
                self._dispatcher.prepare(derivative, self.function, self.leading + args, kwargs)
            except Exception as error:
                hide_own_frames(error)
                raise
        return self

    def into(self, buffer: Any, /, *args: Any, **kwargs: Any) -> Any:
        """As a call, but the derivative is written to `buffer`, whose arrays the result holds."""
        result, place = call(self, *args, **kwargs), self.operator.place_of_derivative()
        if place is None:
            return fill(buffer, result)
        return (*result[:place], fill(buffer, result[place]), *result[place + 1 :])

"""`differentiate_with`: one function, with its derivative from another backend."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

from undertow import trees
from undertow.backends.flattening import evaluate
from undertow.backends.selection import first_order
from undertow.backends.torch import Torch
from undertow.capture.interpreter.attributes import attribute, special_method
from undertow.operators import bridges
from undertow.rules import tracing
from undertow.rules.black_boxes.arguments import Arguments, has_traced_leaf
from undertow.rules.black_boxes.derivatives import Borrowed
from undertow.rules.black_boxes.runs import Slot
from undertow.rules.rule import declared, name_of
from undertow.rules.translation.calls import translated_call
from undertow.tracing.trace import NOT_COMPILED, SelfTracing, call, state
from undertow.trees import constant_field


@dataclass(eq=False, repr=False)
class Switched(SelfTracing):
    function: Any = constant_field()  # noqa: RUF009
    backend: Any = constant_field()  # noqa: RUF009
    writes: tuple[Slot, ...] = constant_field()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply(attribute(self, "function"), args, kwargs)

    def _apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace, backend = state.trace, attribute(self, "backend")
        if trace is None:
            bridge = bridges.find(args, kwargs)
            if bridge is None:
                return evaluate(function, args, kwargs, backend)
            return bridge(function, backend, args, kwargs)
        if isinstance(first_order(backend), str):
            return call(function, *args, **kwargs)
        writes = attribute(self, "writes")
        while (unbound := _unbound(function)) is not None:
            function, bound, named = unbound
            writes = tuple(x + len(bound) if isinstance(x, int) else x for x in writes)
            args, kwargs = (*bound, *args), named | kwargs
        box = Borrowed(name_of(function), function, writes, is_pure=False)
        arguments = Arguments(trace, box, (None, function, backend), args, kwargs)
        if not trace.stages:
            return tracing.record(arguments, None)
        result = translated_call(arguments, first_order(backend))
        return tracing.stage(arguments) if result is NOT_COMPILED else result

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    @property
    def __wrapped__(self) -> Any:
        return self.function

    @property
    def __name__(self) -> str:
        return name_of(self.function).strip("`")

    # Without a `__doc__`, `dataclass` makes one, and early Python 3.11 trips on `__wrapped__`.
    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return getattr(self.function, "__doc__", None)

    def __repr__(self) -> str:
        return f"<{self.__name__}, differentiated with {self.backend!r}>"


def _unbound(function: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]] | None:
    """What a callable binds may be differentiated too, so it is made an argument."""
    if type(function) is functools.partial:
        return attribute(function, "func"), *(attribute(function, x) for x in ("args", "keywords"))
    if trees.is_object(function) and has_traced_leaf(function):
        return _unbound(special_method(function, "__call__"))
    if type(function) is MethodType and has_traced_leaf(function.__self__):
        return function.__func__, (function.__self__,), {}
    return None


class _WithParameters:
    """A `torch.nn.Module` as a function of its parameters."""

    def __init__(self, module: Any) -> None:
        self.module, self.__name__ = module, type(module).__name__
        self._addresses = self._locate()

    def _locate(self) -> dict[str, int]:
        return {name: x.data_ptr() for name, x in self.module.named_parameters()}

    @property
    def replaced_parts(self) -> list[Any]:
        """What no call reads, as it is given its parameters."""
        return [x._parameters for x in self.module.modules()]

    def __reduce__(self) -> Any:
        return _WithParameters, (self.module,)

    def shares(self, name: str, x: Any) -> bool:
        """Whether this array is the module's own parameter."""
        return isinstance(x, np.ndarray) and x.ctypes.data == self._addresses.get(name)

    def __call__(self, parameters: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._locate() != self._addresses:
            raise RuntimeError(
                f"this {self.__name__} has had its parameters replaced, as by .double(), since "
                "it was wrapped. Call differentiate_with again"
            )
        if unknown := parameters.keys() - self._addresses.keys():
            raise ValueError(
                f"this {self.__name__} has no parameter {unknown.pop()!r}. "
                f"It has {list(self._addresses)}"
            )
        return sys.modules["torch"].func.functional_call(self.module, parameters, args, kwargs)


@dataclass(eq=False, repr=False)
class Layer(Switched):
    """`parameters` are NumPy arrays that share the module's memory."""

    parameters: dict[str, Any] = None  # type: ignore[assignment]

    def __call__(self, /, *args: Any, parameters: Any = None, **kwargs: Any) -> Any:
        function, own = attribute(self, "function"), attribute(self, "parameters")
        if state.trace is None and bridges.find((parameters, *args), kwargs):
            # PyTorch may be differentiating the module's own.
            own = {name: x for name, x in own.items() if not function.shares(name, x)}
        chosen = own if parameters is None else call(operator.or_, own, parameters)
        return self._apply(function, (chosen, *args), kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Layer:
        """A copy has parameters of its own, and the same module."""
        own = {name: x.copy() for name, x in self.parameters.items()}
        return Layer(self.function, self.backend, self.writes, own)


def differentiate_with(
    f: Callable[..., Any], backend: Any, *, writes: Slot | Iterable[Slot] = ()
) -> Any:
    """`f`, whose derivative comes from `backend` whichever tool differentiates around it.

    `f` is written for that backend, and the callable takes and returns the caller's kind of
    arrays. Inside undertow, `writes` must name the arguments that `f` changes.

    For a `torch.nn.Module`, the callable has `parameters`, a dict of arrays. Differentiate the
    callable itself, or replace some or all of them with `parameters=`.
    """
    if not callable(f):
        raise TypeError(f"expected a function, not a {type(f).__name__}")
    torch = sys.modules.get("torch")
    if isinstance(first_order(backend), Torch) and torch and issubclass(type(f), torch.nn.Module):
        if state.trace is not None:
            state.trace.cannot_stage("it wraps a torch module")
        parameters = {name: x.detach().numpy() for name, x in f.named_parameters()}  # type: ignore[attr-defined]
        slots = tuple(x + 1 if isinstance(x, int) else x for x in declared(f.forward, writes))  # type: ignore[attr-defined]
        return Layer(_WithParameters(f), backend, slots, parameters)
    return Switched(f, backend, declared(f, writes))

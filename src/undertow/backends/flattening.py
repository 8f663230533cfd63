"""Shows a backend one call of a user's function as a function of plain arrays.

The backend may evaluate it many times, each on a copy of the arguments as they were on entry.
One call counts, for its result and its effects. For a tool with arrays of its own that is the
first evaluation. Otherwise it is a plain call, made beforehand.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from undertow.backends.holding import Constants
from undertow.backends.leaves import (
    Convert,
    Layout,
    Leaves,
    duplicate,
    is_foreign,
    is_inexact,
    is_masked,
    is_plain_array,
    leaves_of,
    unbound,
)
from undertow.backends.numerical import ComplexStep, FiniteDifferences, is_round, nearby
from undertow.backends.protocol import Arrays, Backend, holds_constants
from undertow.backends.selection import first_order
from undertow.backends.tools import is_tracer, tool_of
from undertow.backends.writes import write_back
from undertow.capture.program import Goal, Request
from undertow.errors import UnsupportedError
from undertow.tracing.trace import call
from undertow.trees import Structure
from undertow.trees.leaves import NUMBERS

_PENDING: Any = object()


class _Running(threading.local):
    backend: Backend | None = None  # whose function is being evaluated


_running = _Running()


@contextlib.contextmanager
def running(backend: Backend | None) -> Iterator[None]:
    outer, _running.backend = _running.backend, backend
    try:
        yield
    finally:
        _running.backend = outer


def running_backend() -> Backend | None:
    return _running.backend


def is_nested(backend: Backend) -> bool:
    """Whether the caller is a function on this tool's arrays, and wants such arrays back."""
    outer = _running.backend
    return outer is not None and backend.nests and outer.array_types == backend.array_types != ()


class Arguments:
    """A call as trees: the arguments that are differentiated, and everything else."""

    def __init__(self, backend: Backend, request: Request) -> None:
        f, args, kwargs = request.function, list(request.args), request.kwargs
        positions = request.positions()
        self.varied = tuple(args[i] for i in positions)
        for i in positions:
            args[i] = None
        f, whole, kwargs = unbound(f, tuple(args), kwargs)
        self.positions = [i + len(whole) - len(args) for i in positions]
        self.backend, self.function = backend, f
        self.rest = whole, kwargs or None, None if backend.array_types else f
        self.flat = Leaves(backend)
        varied = self.flat.take(self.varied)
        self._varied_count = len(self.flat.leaves)
        self.structure = Structure.of_tuple(varied, self.flat.take(self.rest, False))

    def call(self, varied: Sequence[Any], rest: Any) -> Any:
        args, kwargs, f = list(rest[0]), rest[1] or {}, rest[2]
        for i, x in zip(self.positions, varied):
            args[i] = x
        return (self.function if f is None else f)(*args, **kwargs)

    def call_with(self, varied: Sequence[Any], /, *args: Any, **kwargs: Any) -> Any:
        return self.call(varied, (args, kwargs, None))

    def call_converted(self, convert: Convert, check: Callable[[Any], None]) -> tuple[Any, Any]:
        """The call that counts, on a tool's arrays. Its result as it is, and in NumPy."""
        given, built, result = self.flat.mapped(convert), dict[int, Any](), None
        arguments = self.structure.build(given, built)
        try:
            with running(self.backend):
                found = self.call(*arguments)
            check(found)
            result = found
        finally:
            leaves = [(x, copy) for x, copy in zip(self.flat.leaves, given) if copy is not x]
            nodes = [(x, built[id(node)]) for x, node in self.flat.nodes]
            in_numpy = write_back(self.backend, leaves, nodes, result)
        return result, in_numpy

    def holds_doubles(self) -> bool:
        """A Python float that is not differentiated takes the type of what it meets."""
        return any(
            np.finfo(np.result_type(x)).bits == 64
            for k, x in enumerate(self.flat.leaves)
            if is_inexact(x) and (k < self._varied_count or isinstance(x, np.ndarray | np.generic))
        )


class FlatCall:
    """`function(*primals)` is the flat form. Use it inside `scope()`."""

    def __init__(self, backend: Backend, request: Request) -> None:
        self.backend, self.request, self.is_nested = backend, request, is_nested(backend)
        self._any_result = request.goal._replace(needs_scalar=False)
        self.arguments = arguments = Arguments(backend, request)
        self.inputs = Layout(request.select(request.args), backend)
        self._check_inputs()
        self.is_double = bool(backend.array_types) and (
            any(kind.dtype == np.float64 for kind in self.inputs.types) or arguments.holds_doubles()
        )
        self._entry = arguments.flat.mapped(self._keep)
        with self.scope():
            self.primals = [backend.asarray(x) for x in self.inputs.leaves]
        self.result: Any = _PENDING
        self.outputs: Layout
        self._values: list[Any] | None = None  # of the plain call, to compare with
        self._widens = False
        self._constants = Constants() if holds_constants(backend) else None
        if self.is_nested or not backend.array_types:
            self._call_plainly()

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return self.backend.scope(self.is_double)

    def _check_inputs(self) -> None:
        inputs = self.inputs
        foreign = [x for x in inputs.leaves if is_foreign(x, self.backend)]
        if foreign and not (self.is_nested and all(map(self._is_own, foreign))):
            raise TypeError(
                f"operators take NumPy values, but a differentiated argument holds a "
                f"{type(foreign[0]).__name__}. Convert it with np.asarray, or use "
                "differentiate_with to be part of that tool's derivative"
            )
        if not inputs.structure.has_leaves:  # which refuses a type that has no tangent
            self.request.require_variables(())
        self._refuse_complex(inputs, "argument")

    def _keep(self, x: Any, is_varied: bool) -> Any:
        return x if is_varied and is_inexact(x) else self._duplicate(x)  # `primals` has the first

    def _duplicate(self, x: Any) -> Any:
        return self.backend.asarray(x) if self.is_nested and self._is_own(x) else duplicate(x)

    def _is_own(self, x: Any) -> bool:
        return isinstance(x, self.backend.array_types)

    def _refuse_complex(self, layout: Layout, what: str) -> None:
        if "complex" in self.backend.unsupported and any(t.dtype.kind == "c" for t in layout.types):
            raise UnsupportedError(
                f"{self.backend!r} cannot differentiate a function with a complex {what}",
                'use backend="auto" or "finite"',
            )

    def _call_plainly(self) -> None:
        if self.is_nested:  # the enclosing derivative must see the effects
            varied = [_converted(self.backend, x, True) for x in self.arguments.varied]
            function = functools.partial(self.arguments.call_with, varied)
            args, kwargs, _ = self.arguments.rest
            self.result = call_with_own_arrays(self.backend, function, args, kwargs or {})
            self._describe(self.result)
            return
        with running(None), self._recording():
            self.result = self.arguments.call(self.arguments.varied, self.arguments.rest)
        _require_untraced(leaves_of(self._differentiated(self.result)))
        self._describe(self.result)
        self._values = [np.array(y) for y in self.outputs.leaves]

    def _recording(self) -> contextlib.AbstractContextManager[None]:
        return self._constants.recording() if self._constants else contextlib.nullcontext()

    def _describe(self, result: Any) -> None:
        request = self.request
        self.outputs = Layout(self._differentiated(result), self.backend)
        if request.goal.needs_scalar:
            outline = self.outputs.outline
            request.goal.differentiated_result((outline, None) if request.goal.has_aux else outline)
        self._refuse_complex(self.outputs, "result")

    def _differentiated(self, result: Any) -> Any:
        return self._any_result.differentiated_result(result)

    def function(self, *arrays: Any) -> Arrays:
        if self.result is _PENDING:
            return self._call_for_real(arrays)
        try:
            result = self._call_with_constants(arrays)
        except (TypeError, np.exceptions.ComplexWarning):
            # Complex numbers in place of real ones may have been stored in a constant's copy.
            pairs = zip(arrays, self.inputs.types)
            are_wider = [np.iscomplexobj(x) and kind.dtype.kind == "f" for x, kind in pairs]
            if self._widens or self.backend.array_types or not any(are_wider):
                raise
            self._widens = True
            result = self._call_with_constants(arrays)
        values = self._flatten(result)
        if self._values is not None and all(map(_are_same, arrays, self.primals)):
            self._require_repeat(values, self._values)
        return values

    def _placing(self, arrays: Arrays, other: Callable[[Any], Any]) -> Convert:
        given, chosen = iter(zip(arrays, self.inputs.types)), iter(self.inputs.chosen)

        def place(x: Any, is_varied: bool) -> Any:
            if not (is_varied and next(chosen)):
                return other(x)
            array, kind = next(given)
            if not isinstance(array, np.ndarray | np.generic):
                return self.backend.asarray(array)
            if kind.kind is np.ndarray:
                return np.array(array)
            return array.dtype.type(array) if issubclass(kind.kind, np.generic) else array.item()

        return place

    def _convert(self, x: Any) -> Any:
        return self.backend.asarray(x) if is_plain_array(x) else x

    def _call_for_real(self, arrays: Arrays) -> Arrays:
        convert = self._placing(arrays, self._convert)
        result, self.result = self.arguments.call_converted(convert, self._describe)
        return self._flatten(result)

    def _call_with_constants(self, arrays: Arrays) -> Any:
        if self._constants is None:
            return self._call_on_copies(arrays)
        with self._constants.replaying():
            result = self._call_on_copies(arrays)
        if self._constants.refusal is None:
            return result
        if not all(map(_are_same, arrays, self.primals)):
            raise self._constants.refusal
        with self._recording():  # a first call may have filled a cache, or not been compiled
            return self._call_on_copies(arrays)

    def _call_on_copies(self, arrays: Arrays) -> Any:
        widens = self._widens and any(map(np.iscomplexobj, arrays))

        def fresh(x: Any) -> Any:
            if widens and is_plain_array(x) and x.dtype.kind == "f":
                return x + 0j
            x = self._duplicate(x)
            return self._convert(x) if self.backend.array_types else x

        arguments = self.arguments
        leaves = list(map(self._placing(arrays, fresh), self._entry, arguments.flat.are_varied))
        with running(self.backend):
            return arguments.call(*arguments.structure.build(leaves))

    def _flatten(self, result: Any) -> Arrays:
        found = leaves_of(self._differentiated(result), True, self.backend)
        chosen, backend = self.outputs.chosen, self.backend
        values = [x for x, is_chosen in zip(found, chosen) if is_chosen]
        if len(found) == len(chosen) and all(map(self._is_numeric, values)):
            values = [
                x if self._is_own(x) else backend.asarray(x if tool_of(x) else _at_least(x, kind))
                for x, kind in zip(values, self.outputs.types)
            ]
            if [backend.type_of(x)[0] for x in values] == [t.shape for t in self.outputs.types]:
                return values
        raise UnsupportedError(
            "the structure or the shape of the function's result changes near this point, so "
            f"{backend!r} cannot compare its values",
            'use backend="auto", which follows the path that the call takes',
        )

    def _is_numeric(self, x: Any) -> bool:
        return isinstance(x, (np.ndarray, *NUMBERS)) or is_foreign(x, self.backend)

    def _require_repeat(self, values: Arrays, before: Arrays) -> None:
        for now, then in zip(values, before):
            size = np.max(np.abs(then), initial=0.0, where=np.isfinite(then))
            slack = 256 * np.finfo(then.dtype).eps * size  # threads may reorder a sum
            if not np.allclose(now, then, rtol=0, atol=slack, equal_nan=True):
                raise UnsupportedError(
                    f"{self.backend!r} calls the function many times, but two calls on equal "
                    "arguments gave different values. It depends on state that has changed, on "
                    "random numbers, or on arguments that share memory",
                    "pass that state or generator as an argument, so that each call gets a copy",
                )

    def watching_state(self) -> Callable[[], None]:
        """A check for a pullback that calls `function` later: that it has not changed by then."""
        backend = self.backend
        if "reverse" in backend.modes or self.is_nested:
            return lambda: None
        here = [backend.to_numpy(x) for x in self.primals]
        if isinstance(backend, FiniteDifferences | ComplexStep) and not any(map(is_round, here)):
            return lambda: None  # these repeat the call at the point itself
        point = [backend.asarray(nearby(x) if is_round(x) else x) for x in here]

        @np.errstate(all="ignore")
        def values() -> Arrays:
            return [np.array(backend.to_numpy(y)) for y in self.function(*point)]

        try:
            before = values()
        except Exception:  # outside its domain. Any other error comes again
            return lambda: None
        return lambda: self._require_repeat(values(), before)

    def result_with(self, values: Arrays) -> Any:
        """The call's result. An enclosing derivative gets the very values that go with ours."""
        if not self.is_nested:
            _require_untraced(values)
            return self.result
        given, chosen = iter(values), iter(self.outputs.chosen)
        value = Leaves().copy(
            lambda x, is_varied: next(given) if is_varied and next(chosen) else x,
            self._differentiated(self.result),
            True,
        )
        return (value, self.result[1]) if self.request.goal.has_aux else value

    def export(self, layout: Layout, arrays: Arrays) -> Any:
        """The tangent that the caller gets for the backend's arrays."""
        if self.is_nested:
            return layout.build(arrays)
        return layout.tangent([self.backend.to_numpy(x) for x in arrays])

    def seeds(self, layout: Layout, tangent: Any, name: str) -> Arrays:
        leaves = layout.read(tangent, name, self.is_nested, layout is self.inputs)
        return [self.backend.asarray(x) for x in leaves]


def _require_untraced(arrays: Arrays) -> None:
    if any(map(is_tracer, arrays)):
        raise UnsupportedError(
            "the function reads a value that an enclosing JAX or autograd call is tracing, and a "
            "result in NumPy would lose its derivative",
            "pass that value as an argument of a function from differentiate_with",
        )


def _at_least(x: Any, kind: Any) -> Any:
    """A function such as `max(0, x)` gives an integer on one side of a point."""
    return x if is_inexact(x) else np.asarray(x, kind.dtype)


def _are_same(a: Any, b: Any) -> bool:
    return a is b or (np.result_type(a) == b.dtype and np.array_equal(a, b))


def _own(backend: Backend, x: Any) -> Any:
    if is_masked(x):
        raise UnsupportedError(
            f"{backend!r} has no type for a MaskedArray", "pass the data and the mask as two arrays"
        )
    return backend.asarray(x)


def conformed(tangent: Any, primal: Any, backend: Backend) -> Any:
    """A tool has one type for a scalar. This gives each the type of the primal's."""
    if is_nested(backend):
        return tangent
    layout = Layout(primal, backend)
    return layout.tangent(layout.read(tangent, "the derivative"))


def evaluate(f: Any, args: Sequence[Any], kwargs: dict[str, Any], choice: Any) -> Any:
    """A plain call, NumPy in and out, of a function that is written for this choice of backend."""
    backend = first_order(choice)
    if isinstance(backend, str) or not backend.array_types or is_nested(backend):
        return call(f, *args, **kwargs)
    arguments = Arguments(backend, Request(f, tuple(args), kwargs, Goal(None)))

    def convert(x: Any, is_varied: bool) -> Any:
        return _own(backend, x) if is_plain_array(x) or (is_varied and is_inexact(x)) else x

    with backend.scope(arguments.holds_doubles()):
        return arguments.call_converted(convert, lambda x: _require_untraced(leaves_of(x)))[1]


def call_with_own_arrays(
    backend: Backend, f: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """A call from the tool's own code. NumPy's arrays are converted, and the result is not."""
    with running(backend):
        named = {name: _converted(backend, x, False) for name, x in kwargs.items()}
        return f(*(_converted(backend, x, False) for x in args), **named)


def _converted(backend: Backend, tree: Any, is_varied: bool) -> Any:
    """The tree itself, if nothing in it needs converting."""

    def is_wanted(x: Any) -> bool:
        return is_plain_array(x) or (is_varied and is_inexact(x))

    def convert(x: Any, _: bool) -> Any:
        if not is_wanted(x):
            return x
        array = _own(backend, x)
        if is_inexact(x) and backend.type_of(array)[1] != np.result_type(x):
            raise UnsupportedError(
                f"an argument holds {np.result_type(x)}, which {backend!r} would narrow",
                'call jax.config.update("jax_enable_x64", True), or convert it yourself',
            )
        return array

    structure = (flat := Leaves(backend)).take(tree, is_varied)
    return structure.build(flat.mapped(convert)) if any(map(is_wanted, flat.leaves)) else tree

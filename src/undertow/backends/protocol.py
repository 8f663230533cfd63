"""What a backend supplies, and what follows from that."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

Arrays = Sequence[Any]
Flat = Callable[..., Arrays]
Linear = Callable[[Arrays], Arrays]


@runtime_checkable
class Backend(Protocol):
    """A way to differentiate. Subclass it, and define `pushforward` or `pullback`, or both.

    A backend sees no structures. `function(*arrays)` takes float or complex arrays and returns a
    list of them. It changes none of its arguments, and may be called any number of times. All
    arrays in these methods are of the kind that `asarray` makes.
    """

    @property
    def nests(self) -> bool:
        """Whether the backend can differentiate a function that calls its own methods."""
        return False

    @property
    def unsupported(self) -> frozenset[str]:
        """Which of "complex", "mutation" and "sparse" it cannot do."""
        return frozenset()

    @property
    def tolerance(self) -> float:
        """The relative error of a first derivative in float64, for `check_backend`."""
        return 1e-6

    @property
    def modes(self) -> tuple[str, ...]:
        """Those in which one direction costs one pass."""
        is_reverse = _defines(self, "pullback")
        is_forward = has_pushforward(self) or (is_reverse and self.nests)
        return ("forward",) * is_forward + ("reverse",) * is_reverse

    def pushforward(
        self, function: Flat, primals: Arrays, tangents: Arrays
    ) -> tuple[Arrays, Arrays]:
        """The function's values, and their derivatives along `tangents`."""
        values, push = self.linearize(function, primals)
        return values, push(tangents)

    def pullback(self, function: Flat, primals: Arrays) -> tuple[Arrays, Linear]:
        """The function's values, and the adjoint of its derivative under Re⟨a, b⟩."""
        values, push = self.linearize(function, primals)
        return values, adjoint(self, push, primals)

    def linearize(self, function: Flat, primals: Arrays) -> tuple[Arrays, Linear]:
        """The function's values and its derivative, to be applied to many tangents."""
        if _defines(self, "pushforward"):
            return function(*primals), lambda along: self.pushforward(function, primals, along)[1]
        values, pull = self.pullback(function, primals)
        return values, self.transpose(pull, values)

    def transpose(self, pull: Linear, values: Arrays) -> Linear:
        """The derivative, from its adjoint."""
        if not self.nests:
            return adjoint(self, pull, values)
        origin = [self.asarray(np.zeros(*self.type_of(y))) for y in values]
        return self.pullback(lambda *weights: pull(weights), origin)[1]

    def map(self, function: Flat, batches: Arrays) -> Arrays:
        """`function` of each row of the batches, stacked. There is at least one row."""
        rows = [function(*(x[k] for x in batches)) for k in range(len(batches[0]))]
        return [self.namespace.stack(column) for column in zip(*rows)]

    def run_compiled(self, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """For `jit`: a call of the user's own function, in the fastest way there is."""
        return f(*args, **kwargs)

    # The rest is for a backend that has arrays of its own.

    @property
    def array_types(self) -> tuple[type, ...]:
        """The types, other than NumPy's, that the function may compute with."""
        return ()

    @property
    def namespace(self) -> Any:
        """The module like `numpy` in which functions are written for this backend."""
        return np

    def asarray(self, x: Any) -> Any:
        """A new array, from a number, a NumPy array or one of the backend's own."""
        return np.array(x)

    def to_numpy(self, x: Any) -> Any:
        """The numbers in an array, even while it is being differentiated. It may be a view."""
        return np.asarray(x)

    def type_of(self, x: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """An array's shape and NumPy dtype."""
        data = self.to_numpy(x)
        return data.shape, data.dtype

    def scope(self, is_double: bool) -> contextlib.AbstractContextManager[Any]:
        """Entered around all other calls. `is_double` says that an argument holds float64."""
        return contextlib.nullcontext()


def _defines(backend: Backend, name: str) -> bool:
    method = getattr(backend, name)
    return getattr(method, "__func__", method) is not getattr(Backend, name)


def has_pushforward(backend: Backend) -> bool:
    return _defines(backend, "pushforward") or _defines(backend, "linearize")


def maps_in_turn(backend: Backend) -> bool:
    return not _defines(backend, "map")


def holds_constants(backend: Backend) -> bool:
    """Whether `stop_gradient` is to keep its values from the point. A tool has its own means."""
    return not (backend.array_types or getattr(backend, "sees_values_only", False))


def adjoint(backend: Backend, linear: Linear, like: Arrays) -> Linear:
    """The adjoint of a linear map on arrays like these, by one call for each real number."""
    xp, types = backend.namespace, [backend.type_of(x) for x in like]

    def units(position: int, unit: complex) -> Iterator[Arrays]:
        for index in np.ndindex(types[position][0]):
            arrays = [np.zeros(*kind) for kind in types]
            arrays[position][index] = unit
            yield [backend.asarray(x) for x in arrays]

    def apply(weights: Arrays) -> Arrays:
        def weighed(image: Any, weight: Any) -> Any:
            # A zero weight beats an infinite slope.
            return xp.sum(xp.real(xp.conj(weight) * xp.where(weight == 0, 0, image)))

        def coordinates(position: int, unit: complex) -> Any:
            shape, dtype = types[position]
            if not (math.prod(shape) and weights):
                return backend.asarray(np.zeros(shape, dtype))
            sums = [sum(map(weighed, linear(x), weights)) for x in units(position, unit)]
            return xp.reshape(xp.stack(sums), shape)

        return [
            coordinates(k, 1) + 1j * coordinates(k, 1j) if dtype.kind == "c" else coordinates(k, 1)
            for k, (_, dtype) in enumerate(types)
        ]

    return apply

"""JAX as a backend."""

from __future__ import annotations

import contextlib
import functools
import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.backends.leaves import is_foreign, is_inexact, is_plain_array, unbound
from undertow.backends.protocol import Arrays, Flat, Linear
from undertow.backends.surroundings import Surroundings, differences, has_grown
from undertow.backends.templates import Template
from undertow.backends.tools import Tool, is_tracer, load
from undertow.errors import UnsupportedError

MOST_PROGRAMS = 1024  # of one function, and functions that have any


@dataclass(frozen=True)
class Jax(Tool):
    """For functions written in `jax.numpy`. They run with 64-bit types enabled.

    `mode="forward"` uses only `jax.jvp`, as `lax.while_loop` needs. `mode="reverse"` uses only
    `jax.vjp`, as `jax.custom_vjp` needs.
    """

    mode: str = "auto"

    def __post_init__(self) -> None:
        if self.mode not in ("auto", "forward", "reverse"):
            raise ValueError(f"mode must be 'auto', 'forward' or 'reverse', not {self.mode!r}")

    @property
    def modes(self) -> tuple[str, ...]:
        return ("forward", "reverse") if self.mode == "auto" else (self.mode,)

    def pushforward(
        self, function: Flat, primals: Arrays, tangents: Arrays
    ) -> tuple[Arrays, Arrays]:
        if self.mode == "reverse":
            values, pull = self.pullback(function, primals)
            return values, self.transpose(pull, values)(_cast(tangents, primals))
        values, slopes = load("jax").jvp(function, list(primals), _cast(tangents, primals))
        return values, slopes

    def pullback(self, function: Flat, primals: Arrays) -> tuple[Arrays, Linear]:
        if self.mode == "forward":
            return super().pullback(function, primals)
        values, transpose = load("jax").vjp(lambda *arrays: list(function(*arrays)), *primals)
        # JAX transposes without conjugating.
        return values, lambda weights: _conjugate(transpose(_conjugate(_cast(weights, values))))

    def map(self, function: Flat, batches: Arrays) -> Arrays:
        return list(load("jax").vmap(function)(*batches))

    def run_compiled(self, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Like `jax.jit`, but for all our structures. Only arrays and floats are traced."""
        f, args, kwargs = unbound(f, args, kwargs)
        template, arrays, _ = Template.of((args, kwargs), _is_traced)
        return _programs(f)(template, arrays)

    @property
    def array_types(self) -> tuple[type, ...]:
        return (load("jax").Array,)

    @property
    def namespace(self) -> Any:
        return load("jax.numpy")

    def asarray(self, x: Any) -> Any:
        return x if isinstance(x, self.array_types) else self.namespace.array(x)

    def to_numpy(self, x: Any) -> Any:
        if is_tracer(x) and (value := x.to_concrete_value()) is not None:
            x = value
        return x if isinstance(x, self.array_types) and is_key(x) else np.asarray(x)

    def type_of(self, x: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
        return x.shape, np.dtype(np.uint32) if is_key(x) else x.dtype

    def scope(self, is_double: bool) -> contextlib.AbstractContextManager[Any]:
        return load("jax").enable_x64(True)  # type: ignore[no-any-return]


def _is_traced(x: Any) -> bool:
    return is_inexact(x) or is_foreign(x) or is_plain_array(x)


class _Programs:
    """Those of one function, each with what the function could read when it was traced."""

    def __init__(self, f: Callable[..., Any]) -> None:
        self.f = f
        self.known: dict[Template, tuple[Surroundings, Any]] = {}
        self.logs: set[tuple[int, Any]] = set()  # the containers that tracing adds to

    def __call__(self, template: Template, arrays: Arrays) -> Any:
        seen, program = self.known.get(template, (None, None))
        if seen is None or not self.logs.issuperset(differences(seen.places, seen.read())):
            seen = Surroundings(self.f, template.tree)
            program = load("jax").jit(functools.partial(self._trace, seen, template))
            if len(self.known) >= MOST_PROGRAMS:
                self.known.clear()
            self.known[template] = seen, program
        fill, results = program(arrays)  # type: ignore[misc]
        return fill(results)

    def _trace(self, seen: Surroundings, template: Template, arrays: Arrays) -> Any:
        draws, (args, kwargs) = _global_generators(), (given := template(arrays))
        result = Template.of(self.f(*args, **kwargs), _is_traced)
        if not Template.of(given, _is_traced).is_unchanged(template, arrays):
            raise UnsupportedError(
                "the function changes one of its arguments, which jax.jit would not repeat",
                'return the new values, or use backend="auto"',
            )
        after = seen.read()
        self.logs |= {place for place, x in seen.places.items() if has_grown(x, after.get(place))}
        has_written = not self.logs.issuperset(differences(seen.places, after))
        if has_written or draws != _global_generators():  # the next call has to repeat that
            self.known.pop(template, None)
        seen.places = after
        partial = load("jax").tree_util.Partial(result.template)  # which is static
        return partial, result.leaves


_programs = functools.lru_cache(maxsize=MOST_PROGRAMS)(_Programs)


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False)))


def is_key(x: Any) -> bool:
    """Whether this is a typed random key, which has no NumPy form."""
    return not isinstance(x.dtype, np.dtype)


def _cast(arrays: Arrays, like: Arrays) -> list[Any]:
    return [x if x.dtype == y.dtype else x.astype(y.dtype) for x, y in zip(arrays, like)]


def _conjugate(arrays: Arrays) -> list[Any]:
    return [x.conj() if x.dtype.kind == "c" else x for x in arrays]

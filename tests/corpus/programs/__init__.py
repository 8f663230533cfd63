"""The acceptance corpus: ordinary NumPy programs that undertow has to differentiate.

Every other file here is one topic. A program is a function with a scalar result, written as
its author would write it with no AD tool in mind, and registered with `@program`. Run them
with `pytest tests/corpus`. When one fails, change the library, never the program.

What the corpus expects beyond the API's own description:

* Arguments that share memory which `f` only reads are separate variables: `f(x, x)` has the
  gradient of `f(x, x.copy())`.
* If `f` writes to shared memory (`shared=True`), the write is seen through every alias, as in
  a plain call. The gradient entries that refer to one memory cell must add up to the derivative
  with respect to that cell; how they are split is free. Input tangents agree on shared cells.
* A zero beats an infinity or a NaN in the chain rule, so a value that `where`, a mask or an
  overwrite discards cannot spoil the result. Each program is differentiable at its inputs.
* Globals, closure cells and attributes are read anew by each call, and writes to them happen
  exactly once. So do draws from a random generator, whose tangent is None.
* A call changes neither the tangents it is given nor the results of earlier calls.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
Factory = Callable[[np.random.Generator], tuple[Any, ...]]


@dataclass(frozen=True)
class Program:
    """One registered function; `program` describes the fields."""

    name: str
    f: Callable[..., Any]
    make: Factory
    argnums: int | tuple[int, ...]
    native: bool
    second_order: bool
    float32: bool
    shared: bool
    before: Callable[[int], object]
    watch: Callable[[], object]


REGISTRY: list[Program] = []


def program(
    make: Factory,
    argnums: int | tuple[int, ...] = 0,
    *,
    native: bool = True,
    second_order: bool = True,
    float32: bool = False,
    shared: bool = False,
    before: Callable[[int], object] = lambda call: None,
    watch: Callable[[], object] = lambda: None,
    name: str = "",
) -> Callable[[F], F]:
    """Register a function and hand it back unchanged.

    make: builds the arguments from a random generator.
    argnums: the arguments to differentiate.
    native: a typed compiler can be expected to compile the whole program.
    second_order: smooth enough at its inputs for a Hessian-vector product.
    float32: computes in single precision, so tolerances are wider.
    shared: writes to argument memory that has a second name.
    before: puts outside state in place for call 0, 1 or 2; runs ahead of every evaluation.
    watch: returns the outside state that the function changes.
    name: for callables that have no useful `__name__`.
    """

    def register(f: F) -> F:
        flags = native, second_order and not float32, float32, shared
        REGISTRY.append(Program(name or f.__name__, f, make, argnums, *flags, before, watch))
        return f

    return register


def normal(rng: np.random.Generator, *shape: int) -> Any:
    """Standard normal numbers; a Python float when no shape is given."""
    return rng.standard_normal(shape or None)


def positive(rng: np.random.Generator, *shape: int) -> Any:
    """Numbers between 0.5 and 2; a Python float when no shape is given."""
    return rng.uniform(0.5, 2.0, shape or None)


def spd(rng: np.random.Generator, n: int) -> Any:
    """A well-conditioned symmetric positive definite matrix."""
    a = rng.standard_normal((n, n))
    return a @ a.T / n + np.eye(n)


def size(rng: np.random.Generator) -> int:
    """A length from 4 to 8, so that shapes differ from one call to the next."""
    return int(rng.integers(4, 9))

"""Calls on which any backend can be tried."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from undertow.backends.selection import first_order
from undertow.trees import constant_field


@dataclass(frozen=True)
class Scenario:
    """`f(*args, **kwargs)`, differentiated with respect to all of `args`.

    If `f` has a parameter `xp`, that is the backend's `numpy`, so one function serves them all.
    `needs` may hold "complex", "mutation" and "sparse". `gradient`, one tangent for each
    argument, is the known answer for a scalar `f`. `compare(got, wanted)` replaces the usual
    comparison, and fails by raising or returning False.
    """

    name: str
    f: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    needs: Collection[str] = ()
    gradient: tuple[Any, ...] | None = None
    order: int = 2
    compare: Callable[[Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        if not callable(self.f) or not isinstance(self.args, tuple):
            raise TypeError("a Scenario takes a name, a function and a tuple of its arguments")
        if isinstance(self.needs, str):
            raise TypeError(f"needs must be a collection of strings: write [{self.needs!r}]")

    def suits(self, backend: Any) -> bool:
        """Whether the backend declares that it can do this."""
        found = first_order(backend)
        return isinstance(found, str) or found.unsupported.isdisjoint(self.needs)

    def keywords_for(self, backend: Any) -> dict[str, Any]:
        found = first_order(backend)
        if not (inspect.isfunction(self.f) and "xp" in inspect.signature(self.f).parameters):
            return self.kwargs
        return {**self.kwargs, "xp": np if isinstance(found, str) else found.namespace}


class Point(NamedTuple):
    x: Any
    y: Any


@dataclass
class Spring:
    stiffness: float
    rest: Any
    label: str = "spring"
    step: float = constant_field(default=0.1)


def _wave(x: Any, xp: Any) -> Any:
    return xp.sin(x) * xp.exp(x)


def _power(x: Any, n: int, y: Any) -> Any:
    return x**n * y


def _squares(x: Any, xp: Any) -> Any:
    return xp.sum(x**2)


def _layer(w: Any, x: Any, b: Any, xp: Any) -> Any:
    return xp.tanh(w @ x + b)


def _gathered(x: Any, index: Any, xp: Any) -> Any:
    return xp.sum(x[index] ** 3)


def _iterated(x: Any, *, steps: int, weights: Any, xp: Any) -> Any:
    for _ in range(steps):
        x = xp.cos(x) * weights
    return xp.sum(x)


def _unused(x: Any, y: Any, xp: Any) -> Any:
    return xp.sum(xp.exp(x))


def _constant(x: Any) -> Any:
    return 1.5


def _identity(x: Any) -> Any:
    return x


def _nested(tree: Any, xp: Any) -> Any:
    (w, b), point = tree["layer"], tree["point"]
    return xp.sum(xp.sin(w * point.x + b)) * point.y * tree["count"]


def _several(x: Any, y: Any, xp: Any) -> Any:
    return {"sum": xp.sum(x) * y, "parts": [x * x, Point(y * y, xp.cos(x))], "count": 2}


def _energy(spring: Any, xp: Any) -> Any:
    return spring.step * spring.stiffness * xp.sum(spring.rest**3)


def _overwrite(x: Any, xp: Any) -> Any:
    x[0] = 3.0 * x[1] - x[2]
    x[1:] += 0.5
    return xp.sum(x**3)


def _diffuse(rate: Any, u: Any, xp: Any) -> Any:
    for _ in range(4):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u * u


def _record(x: Any, state: Any, xp: Any) -> Any:
    state["calls"] += 1
    state["last"] = xp.sum(x * x) * state["calls"]
    return xp.sin(state["last"])


def _modulus(z: Any, xp: Any) -> Any:
    return xp.real(z * xp.conj(z))


def _rotate(z: Any, angle: Any, xp: Any) -> Any:
    return z * z * xp.exp(1j * angle) + xp.conj(z)


def _phase(x: Any, xp: Any) -> Any:
    return xp.exp(1j * x)


def _with_empty(x: Any, nothing: Any, xp: Any) -> Any:
    return xp.sum(x**3) + xp.sum(nothing)


def _quadratic(matrix: Any, x: Any) -> Any:
    return x @ (matrix @ x)


def scenarios() -> list[Scenario]:
    """Scalars, arrays, structures, mutation, complex numbers and empty arrays. Each is new."""
    from scipy import sparse

    rng = np.random.default_rng(0)

    def draw(*shape: int) -> Any:
        return rng.uniform(0.5, 1.5, shape)

    x, slope = draw(2, 3), float(np.exp(0.7) * (np.sin(0.7) + np.cos(0.7)))
    tree = {"layer": [draw(3), draw(3)], "point": Point(draw(3), 0.8), "count": 2, "name": "net"}
    state = {"calls": 0, "last": 0.0}
    banded = sparse.csr_array(np.triu(draw(3, 3)))
    return [
        Scenario("scalar", _wave, (0.7,), gradient=(slope,)),
        Scenario("scalars and an integer", _power, (1.5, 3, 2.0), gradient=(13.5, None, 3.375)),
        Scenario("array with no axes", _wave, (np.array(0.7),), gradient=(np.array(slope),)),
        Scenario("array to scalar", _squares, (x,), gradient=(2 * x,)),
        Scenario("array to array", _layer, (draw(2, 3) - 1, draw(3), draw(2) - 1)),
        Scenario("array of float32", _squares, (draw(3).astype(np.float32),)),
        Scenario("array with strides", _wave, (draw(3, 4).T[::-2],)),
        Scenario("array of indices", _gathered, (draw(4), np.array([3, 0, 3]))),
        Scenario("keywords", _iterated, (draw(3),), {"steps": 3, "weights": draw(3)}),
        Scenario("unused argument", _unused, (draw(2), draw(3))),
        Scenario("constant result", _constant, (draw(2),), gradient=(np.zeros(2),)),
        Scenario("argument as result", _identity, (draw(2),)),
        Scenario("structure of containers", _nested, (tree,)),
        Scenario("structure as result", _several, (draw(2), 0.9)),
        Scenario("structure of objects", _energy, (Spring(2.0, draw(3)),)),
        Scenario("mutation of an argument", _overwrite, (draw(3),), needs=["mutation"]),
        Scenario("mutation in a loop", _diffuse, (0.2, draw(5)), needs=["mutation"]),
        Scenario("mutation of a dict", _record, (draw(2),), {"state": state}),
        Scenario("complex scalar", _modulus, (3 + 4j,), needs=["complex"], gradient=(6 + 8j,)),
        Scenario("complex array", _rotate, (draw(2) + 1j * draw(2), 0.4), needs=["complex"]),
        Scenario("complex result", _phase, (draw(2),), needs=["complex"]),
        Scenario("empty beside others", _with_empty, (draw(2), draw(0, 3))),
        Scenario("empty result", _wave, (draw(0),)),
        Scenario("sparse matrix", _quadratic, (banded, draw(3)), needs=["sparse"]),
    ]

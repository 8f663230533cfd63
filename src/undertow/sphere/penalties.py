"""Penalties on the angular velocity, and the ways to take its derivative."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import roots_legendre

import undertow as ut
from undertow.sphere.checks import InputError, require_choice, require_count, require_number
from undertow.sphere.geometry import Array, cell_widths
from undertow.sphere.regressors import Regressor, Spline, capped, capped_slope

MAX_NODES = 5_000
SAMPLINGS = ("gauss", "random", "random-count")
# |v| is rounded off within this distance of 0, in units of the speed cap and half the span.
CORNER = 1e-3


def _forward(regressor: Regressor, parameters: Any, s: Array) -> Any:
    return ut.jvp(lambda s: capped(regressor(parameters, s)), (s,), (np.ones_like(s),))[1]


def _reverse(regressor: Regressor, parameters: Any, s: Array) -> Any:
    def component(s: Array, axis: Array) -> Any:
        return np.sum(capped(regressor(parameters, s)) * axis)

    slope = np.zeros((len(s), 3))
    for axis in np.eye(3):
        slope = slope + ut.grad(component)(s, axis)[:, None] * axis
    return slope


def _finite(regressor: Regressor, parameters: Any, s: Array) -> Any:
    step = 1e-6
    after, before = regressor(parameters, s + step), regressor(parameters, s - step)
    return (capped(after) - capped(before)) / (2 * step)


def _complex(regressor: Regressor, parameters: Any, s: Array) -> Any:
    step = 1e-10
    return capped(regressor(parameters, s + 1j * step)).imag / step


def _analytic(regressor: Any, parameters: Any, s: Array) -> Any:
    return capped_slope(regressor(parameters, s), regressor.slope(parameters, s))


DERIVATIVES: dict[str, Callable[[Regressor, Any, Array], Array]] = {
    "forward": _forward,
    "reverse": _reverse,
    "finite": _finite,
    "complex": _complex,
    "analytic": _analytic,
}


@dataclass(frozen=True)
class Penalty:
    """`weight` times the integral over age of |L|^power (order 0) or |dL/dt|^power (order 1).

    L is in radians per unit of age. A `weight` of None is chosen by cross-validation. With
    `across_path`, only the part that is perpendicular to the path counts, as in Jupp's spline.
    `nodes` is the number of quadrature nodes, or their ages. A `sampling` of "random" (uniform
    nodes) or "random-count" (Gauss nodes, up to twice as many) draws them anew for each Adam step.
    """

    order: int = 1
    power: float = 2.0
    weight: float | None = None
    derivative: str = "forward"
    nodes: int | tuple[float, ...] | None = None
    sampling: str = "gauss"
    across_path: bool = False

    def __post_init__(self) -> None:
        require_choice("The penalty's order", self.order, (0, 1))
        require_number("The penalty's power", self.power, 0.01, 16)
        if self.weight is not None:
            require_number("The penalty's weight", self.weight, 0, 1e300)
        require_choice("derivative", self.derivative, DERIVATIVES)
        require_choice("sampling", self.sampling, SAMPLINGS)
        if self.nodes is not None and np.ndim(self.nodes):
            object.__setattr__(self, "nodes", tuple(np.ravel(self.nodes).astype(float).tolist()))
            if self.sampling != "gauss":
                raise InputError("Given nodes cannot be drawn at random.", "give their number.")
        if self.nodes is not None:
            count = len(self.nodes) if isinstance(self.nodes, tuple) else self.nodes
            require_count("The number of nodes", count, 2, MAX_NODES)


def with_nodes(penalty: Penalty, regressor: Regressor, span: tuple[float, float]) -> Penalty:
    """The penalty with the default nodes, if it has none: a few for each piece of a spline."""
    if penalty.nodes is not None:
        return penalty
    # A low power rewards sharp steps, which could hide between sparse nodes.
    count = 100 if penalty.power >= 2 else 400
    if not isinstance(regressor, Spline) or penalty.sampling != "gauss":
        return replace(penalty, nodes=count)
    assert regressor.knots
    pieces = len(regressor.knots) - 1
    count = pieces * max(4, count // pieces)
    s = np.interp((np.arange(count) + 0.5) * pieces / count, range(pieces + 1), regressor.knots)
    return replace(penalty, nodes=tuple(np.interp(s, (-1, 1), span)))


def refined(penalty: Penalty) -> Penalty:
    """The penalty with many more nodes, unless they were placed one by one."""
    assert penalty.nodes
    if isinstance(penalty.nodes, tuple):
        return penalty
    return replace(penalty, nodes=min(5 * penalty.nodes, MAX_NODES))


def quadrature(
    penalty: Penalty, span: tuple[float, float], rng: np.random.Generator | None = None
) -> tuple[Array, Array]:
    """Nodes and weights on [-1, 1]. They are random only if `rng` is given."""
    count = penalty.nodes
    assert count
    if isinstance(count, tuple):
        nodes = np.interp(count, span, (-1, 1))
        return nodes, cell_widths(nodes, -1, 1)
    if rng and penalty.sampling == "random":
        return rng.uniform(-1, 1, count), np.full(count, 2 / count)
    if rng and penalty.sampling == "random-count":
        count = int(rng.integers(count, 2 * count))
    nodes, weights = roots_legendre(count)
    return nodes, weights


def penalised(penalty: Penalty, regressor: Regressor, parameters: Any, s: Array) -> Array:
    """The angular velocity or its derivative, in scaled units."""
    if penalty.order == 0:
        return capped(regressor(parameters, s))
    return DERIVATIVES[penalty.derivative](regressor, parameters, s)


def integral(vectors: Array, power: float, weights: Array) -> Any:
    squares = np.sum(vectors * vectors, axis=1)
    return np.sum(weights * ((squares + CORNER**2) ** (power / 2) - CORNER**power))

"""`scipy.integrate.solve_bvp`.

The solution is a root of the collocation equations, on SciPy's mesh or on any finer one. The mesh
is divided until the derivatives satisfy the differential equation too.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.sparse
from scipy import integrate
from scipy.interpolate import PPoly
from scipy.sparse.linalg import splu, spsolve

from undertow.capture import outlining
from undertow.ir import control
from undertow.ir.nodes import Value
from undertow.library.samples import UnstagedExpression
from undertow.operators.internal.refusing import floats_without_derivative
from undertow.runtime.callee import CompiledCallee
from undertow.solvers.callbacks.closures import tied
from undertow.solvers.callbacks.effects import Observer, silently
from undertow.solvers.callbacks.running import (
    Settings,
    active_inputs,
    any_is_active,
    outside_capture,
    run_now,
    solver_overlay,
)
from undertow.solvers.correction import Unsound
from undertow.solvers.integration.jumps import Survey
from undertow.solvers.integration.meshes import generic
from undertow.solvers.switches.rules import may_switch
from undertow.tracing.stand_ins import untraced
from undertow.tracing.trace import call, current, tracing
from undertow.tracing.tracers import lift

LEAST_NODES, MOST_NODES, MOST_DIRECTIONS = 100, 100_000, 8
_SAMPLES = np.array([0.11, 0.3, 0.68, 0.87])  # in each interval, away from the collocation points
_FAILED = (
    "solve_bvp did not converge, so its result has no derivative",
    "start from a better guess, or raise `max_nodes`",
)
_TOO_ROUGH = (
    "solve_bvp finds no mesh that is fine enough for the derivative of its solution",
    "loosen `tol`, or put a node at each place where the equation jumps",
)
_SINGULAR = (
    "the boundary conditions do not determine solve_bvp's solution, so it has no derivative",
    "add a condition that does, such as a normalisation",
)
_JUMPS = (
    "solve_bvp's equation jumps near x = {:.6g}, at a place that may move",
    "solve for the two sides as one system, with that place as a boundary",
)
_COMPLEX = (
    "solve_bvp has no derivative for complex unknowns",
    "solve for the real and imaginary parts, as a real problem of twice the size",
)
_REMEMBERS = (
    "solve_bvp's function remembers its calls, or draws random numbers",
    "draw random numbers before the solve",
)


_PARABOLA = UnstagedExpression(
    "target(lambda x, y: k * x[None], lambda a, b: a - k, [0, 1], [[0, 0]]).y", k=0.7
)


@solver_overlay(integrate.solve_bvp, cases=[_PARABOLA])
def _solve_bvp(target: Any, settings: Settings) -> Any:
    current().cannot_stage("solve_bvp chooses its mesh as it runs")
    fun, bc, excerpt = settings.pop("fun"), settings["bc"], outlining.Excerpt()
    x, y, p = (_array(settings.get(name)) for name in "xyp")
    equations = _Equations(fun, bc, settings.get("S"), x)
    first = [equations.ends(y[:, 0], y[:, -1], p), equations.slope(x, y * 1.0, p)]
    last, observer = list[Any](), Observer(traces_arrays=True)

    def real(x: Any, *rest: Any) -> Any:
        result = observer(lambda *given: call(fun, x, *given), first, *rest)
        last[:] = x.copy(), *(z.copy() for z in rest), np.array(untraced(_array(result)))
        return result

    result = run_now(target, real, settings)
    sources = active_inputs(excerpt)
    if not (current().modes and (sources or any_is_active(x))):
        return result
    try:
        if not result.success or np.iscomplexobj(result.y):
            raise Unsound(*(_COMPLEX if result.success else _FAILED))
        if not np.allclose(untraced(silently(fun, *last[:-1])), last[-1], 1e-6, 0, True):
            raise Unsound(*_REMEMBERS)
        with np.errstate(all="ignore"):
            result.update(_differentiable(equations, result, settings.get("tol", 1e-3)))
    except Unsound as failure:
        result.update(_refused(result, sources, failure))
    return result


def _array(x: Any) -> Any:
    return None if x is None else call(np.asarray, x)


def _refused(result: Any, sources: list[Value], failure: Unsound) -> dict[str, Any]:
    found = {name: result[name] for name in ("y", "yp", "p")}
    found["sol"] = np.moveaxis(result.sol.c, 2, 0)
    found = floats_without_derivative(found, sources, *failure.args)
    return {**found, "sol": call(PPoly, found["sol"], result.x, True, 1)}


class _Equations:
    """On tracers or on plain arrays, with no effects. `x` is the mesh that the user gave."""

    def __init__(self, fun: Any, bc: Any, singular: Any, x: Any) -> None:
        self.fun, self.bc, self.singular, self.x = fun, bc, singular, x

    def slope(self, x: Any, y: Any, p: Any, starts: bool = True) -> Any:
        """If it `starts` at the left end, the singular term is replaced by its limit there."""
        given = (x, y) if p is None else (x, y, p)
        slope = _array(silently(self.fun, *(z * 1.0 for z in given)))
        if self.singular is None:
            return slope
        matrix, k = _array(self.singular), int(starts)
        limit = call(np.linalg.pinv, np.eye(len(y)) - matrix) @ slope[:, :k]
        rest = slope[:, k:] + matrix @ y[:, k:] / (x[k:] - self.x[0])
        return call(np.concatenate, [limit, rest], axis=1)

    def ends(self, left: Any, right: Any, p: Any) -> Any:
        given = (left, right) if p is None else (left, right, p)
        return _array(silently(self.bc, *(z * 1.0 for z in given)))

    def residual(self, x: Any, y: Any, p: Any) -> Any:
        """Simpson's rule on each interval in turn, and then the boundary conditions."""
        f, h = self.slope(x, y, p), x[1:] - x[:-1]
        middle = (y[:, 1:] + y[:, :-1]) / 2 - h / 8 * (f[:, 1:] - f[:, :-1])
        inner = self.slope(x[:-1] + h / 2, middle, p, starts=False)
        gaps = y[:, 1:] - y[:, :-1] - h / 6 * (f[:, 1:] + 4 * inner + f[:, :-1])
        return call(np.concatenate, [gaps.T.reshape(-1), self.ends(y[:, 0], y[:, -1], p)])

    def matrix(self, x: Any, y: Any, p: Any) -> Any:
        """Its Jacobian, by differences. No equation reads two nodes of one colour."""
        (n, m), k = y.shape, 0 if p is None else len(p)
        rows, colours = np.arange(n * m + k), np.append(np.arange(m - 1) % 2, 2)
        left = np.where(rows < n * (m - 1), rows // n, 0)
        right, entries = np.where(rows < n * (m - 1), left + 1, m - 1), []

        def along(dy: Any, dp: Any, size: float) -> Any:
            moved = ((y + h * dy, p if p is None else p + h * dp) for h in (size, -size))
            ahead, behind = (untraced(self.residual(x, *z)) for z in moved)
            return (ahead - behind) / (2 * size)

        for j, colour in np.ndindex(n, 3):
            dy = np.outer(np.arange(n) == j, colours == colour)
            slopes = along(dy, 0, 1e-6 * (np.abs(y[j]).max() or 1))
            for nodes in (left, right):
                own = colours[nodes] == colour
                entries.append((slopes[own], rows[own], nodes[own] * n + j))
        for j in range(k):
            slopes = along(0, np.arange(k) == j, 1e-6 * (abs(p[j]) or 1))
            entries.append((slopes, rows, np.full(len(rows), n * m + j)))
        data, *places = map(np.concatenate, zip(*entries))
        return scipy.sparse.csc_array((data, tuple(places)), shape=(len(rows),) * 2)


def _differentiable(equations: _Equations, result: Any, tol: Any) -> dict[str, Any]:
    tolerance = np.clip(untraced(tol), 1e-6, 1e-3)
    parts = math.ceil(LEAST_NODES / len(result.x))
    while parts * len(result.x) < MOST_NODES:
        excerpt = outlining.Excerpt()
        with current().builder.unshared():
            x, y, slope, p = _on_mesh(equations, result, parts)
            h = x[1:] - x[:-1]
            rise = (y[:, 1:] - y[:, :-1]) / h
            bend = (slope[:, 1:] + slope[:, :-1] - 2 * rise) / h
            terms = [bend / h, (rise - slope[:, :-1]) / h - bend, slope[:, :-1], y[:, :-1]]
            spline = call(PPoly, call(np.stack, terms, axis=1), x, True, 1)
            excess = _defect(equations, spline, x, p, result, excerpt) / tolerance
        if excess <= 1:
            chosen = {"x": x[::parts], "y": y[:, ::parts], "yp": slope[:, ::parts]}
            found = {name: tied(result[name], z) for name, z in chosen.items() if any_is_active(z)}
            return found | {"sol": spline, "p": p}
        parts *= min(math.ceil(1.3 * np.cbrt(min(excess, 1e6))), 16)  # it falls as the cube
    raise Unsound(*_TOO_ROUGH)


def _on_mesh(equations: _Equations, result: Any, parts: int) -> tuple[Any, Any, Any, Any]:
    """The nodes, and SciPy's solution and slope there and its parameters, all with derivatives."""
    inner = result.x[:-1, None] + np.diff(result.x)[:, None] * np.arange(parts) / parts
    nodes, given = np.append(inner, result.x[-1]), equations.x
    x = nodes
    if any_is_active(given):
        x = tied(nodes, call(np.interp, nodes, untraced(given), given))
    states, slopes = (outside_capture(result.sol, nodes, k) for k in range(2))
    matrix, y, p = equations.matrix(nodes, states, result.p), states, result.p
    try:
        splu(matrix)
    except RuntimeError:
        raise Unsound(*_SINGULAR) from None
    # As for any root, each step makes one more order right. The last makes up for the differences.
    for _ in range(len(current().modes) + 1):
        residual = equations.residual(x, y, p)
        step = call(spsolve, matrix, tied(np.zeros(len(residual)), residual))
        y = tied(states, y - step[: states.size].reshape(-1, len(states)).T)
        p = p if p is None else tied(result.p, p - step[states.size :])
    return x, y, tied(slopes, equations.slope(x, y, p)), p


def _defect(
    equations: _Equations, spline: Any, mesh: Any, p: Any, result: Any, excerpt: outlining.Excerpt
) -> float:
    """How far any derivative is from satisfying the equation, relative to its own size."""
    trace = current()
    x = (mesh[:-1, None] + (mesh[1:] - mesh[:-1])[:, None] * _SAMPLES).reshape(-1)
    y, own = call(spline, x), outlining.Excerpt()
    slope = equations.slope(x, y, p, starts=False)
    tests = (op.operands for op in own.ops if may_switch(op) or op.primitive is control.call)
    if any(trace.known(z) is None for operands in tests for z in operands):
        _require_no_jump(equations, result, untraced(x), untraced(slope))
    arrays = [call(spline, x, 1) - slope, slope, y / (mesh[-1] - mesh[0])]
    outline = excerpt.outline([*map(lift, arrays)])
    data = [*map(trace.specialise, outline.operands)]
    active = tuple(z.is_inexact and trace.known(z) is None for z in outline.operands)
    values = [z for z, is_active in zip(data, active) if is_active]
    weights, worst = np.repeat(np.diff(untraced(mesh)), len(_SAMPLES)), 0.0
    own_size = sum(abs(untraced(z)) @ weights for z in arrays[1:])
    callee, groups = CompiledCallee.of(outline.function, "eager"), min(len(values), MOST_DIRECTIONS)
    with tracing(None):
        for order in range(1, len(trace.modes) + 1 if values else 0):
            callee = callee.tangent(active + (False,) * (order - 1) * len(values))
            for group in range(groups):
                seeds = [_seed(z, k, k % groups == group) for k, z in enumerate(values)]
                defect, *others = (abs(z) @ weights for z in callee(*data, *seeds * order))
                size = sum(others) + 1e-6 * own_size  # below which there is only rounding error
                size = size + 1e-6 * np.max(size)
                worst = max(worst, np.max(defect / size, initial=0, where=size > 0))
    return worst


def _require_no_jump(equations: _Equations, result: Any, x: Any, slopes: Any) -> None:
    weights = generic((len(slopes),), 0) / np.maximum(np.abs(slopes).max(axis=1), 1e-300)

    def f(place: float) -> Any:
        at = np.array([place])
        y = outside_capture(result.sol, at)
        return weights @ untraced(equations.slope(at, y, result.p, starts=False))[:, 0]

    for near, _ in Survey(f, dict(zip(x, weights @ slopes)), ()).jumps:
        raise Unsound(_JUMPS[0].format(near), _JUMPS[1])


def _seed(x: Any, number: int, is_moved: bool) -> Any:
    sizes = generic(np.shape(x), number) * (np.max(np.abs(x), initial=0) or 1.0) * is_moved
    return np.asarray(sizes, x.dtype) if isinstance(x, np.ndarray) else x.dtype.type(sizes)

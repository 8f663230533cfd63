"""Each tool's best way to solve each problem. A contender builds a call that is then timed."""

from collections.abc import Callable
from functools import cache, partial
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.higher import models
from benchmarks.higher.models import Array

Run = Callable[[], Any]


def _port(xp: Any, convert: Callable[[Any], Array]) -> Any:
    """Return the models' functions and arrays, rebound to another array library."""
    scope = {**vars(models), "np": xp}
    for name, value in vars(models).items():
        if isinstance(value, np.ndarray):
            scope[name] = convert(value)
        elif isinstance(value, FunctionType) and value.__module__ == models.__name__:
            scope[name] = FunctionType(value.__code__, scope)
    return SimpleNamespace(**scope)


@cache
def _jax() -> tuple[Any, Any]:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax, _port(jax.numpy, jax.numpy.asarray)


@cache
def _torch() -> tuple[Any, Any]:
    import torch

    names = {**vars(torch), "array": torch.stack, "cross": torch.linalg.cross}
    return torch, _port(SimpleNamespace(**names), torch.tensor)


def _jitted(f: Callable[..., Any], *args: Any) -> Run:
    jax, _ = _jax()
    args = jax.tree.map(jax.numpy.asarray, args)
    compiled = jax.jit(f)
    return lambda: jax.block_until_ready(compiled(*args))


def _frozen(f: Callable[..., Any], args: tuple[Array, ...], compiled: bool) -> Any:
    """Turn a torch-jet operator into a pruned graph, optionally compiled."""
    import jet

    graph, _ = jet.capture_graph(f, args)
    jet.common_subexpression_elimination(graph.graph)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return _torch()[0].compile(graph, dynamic=False) if compiled else graph


def _taylor_input(model: str, order: int) -> list[Array]:
    if model == "mlp":
        return [models.POINT, *models.SERIES[:order]]
    return [0.7, 1.0] + [0.0] * (order - 1)


def taylor_undertow(model: str, order: int) -> Run:
    import undertow

    x, *series = _taylor_input(model, order)
    return partial(undertow.jet, getattr(models, model), (x,), (series,))


def taylor_jax(model: str, order: int) -> Run:
    from jax.experimental.jet import jet

    jax, m = _jax()

    def push(f: Any, terms: Any) -> Any:
        value, series = jet(f, (terms[0],), (list(terms[1:]),))
        return jax.numpy.stack([value, *series])

    def looped(terms: Array) -> Array:  # jet has no loop rule: carry the series by hand
        return jax.lax.fori_loop(0, models.STEPS, lambda _, s: push(m.euler_step, s), terms)

    terms = np.array(_taylor_input(model, order))
    whole = partial(push, m.mlp) if model == "mlp" else looped
    return _jitted(lambda terms: list(whole(terms)), terms)


def taylor_torch(model: str, order: int, compiled: bool) -> Run:
    import jet

    torch, m = _torch()
    start = tuple(torch.tensor(a, dtype=torch.float64) for a in _taylor_input(model, order))
    f, repeats = (m.mlp, 1) if model == "mlp" else (m.euler_step, models.STEPS)
    jet_f = jet.jet(f, start[:1])
    push = _frozen(lambda *terms: jet_f(terms), start, compiled)

    def run() -> Any:
        terms = start
        for _ in range(repeats):
            terms = push(*terms)
        return terms

    return run


def laplacian_undertow(model: str, x: Array) -> Run:
    import undertow

    op = undertow.laplacian(getattr(models, model))
    return partial(undertow.vmap(op) if x.ndim == 2 else op, x)


def laplacian_by_own_hessian(model: str, x: Array) -> Run:
    import undertow

    hessian = undertow.hessian(getattr(models, model))

    def op(point: Array) -> Array:
        return np.trace(hessian(point))

    return partial(undertow.vmap(op) if x.ndim == 2 else undertow.jit(op), x)


def laplacian_jax(model: str, x: Array, folx_sparsity: int | None = None) -> Run:
    jax, m = _jax()
    f = getattr(m, model)

    def op(point: Array) -> Array:
        if folx_sparsity is None:
            return jax.hessian(f)(point).trace()
        import folx

        return folx.forward_laplacian(f, folx_sparsity)(point).laplacian

    return _jitted(jax.vmap(op) if x.ndim == 2 else op, x)


def laplacian_torch(model: str, x: Array, compiled: bool) -> Run:
    import jet

    torch, m = _torch()
    x = torch.tensor(x)
    op = jet.laplacian(getattr(m, model), (x[0] if x.ndim == 2 else x,), collapsed=True)
    return partial(_frozen(torch.vmap(op) if x.ndim == 2 else op, (x,), compiled), x)


def matrix_undertow(kind: str) -> Run:
    import undertow

    if kind == "hvp":
        return partial(undertow.hvp, models.rosenbrock, (models.ROSEN_X,), (models.ROSEN_V,))
    if kind == "hessian":
        return partial(undertow.hessian(models.rosenbrock), models.ROSEN_SMALL)
    return partial(undertow.jacobian(models.brusselator, sparse=True), models.FIELDS)


def matrix_jax(kind: str) -> Run:
    jax, m = _jax()
    if kind == "hvp":
        grad = jax.grad(m.rosenbrock)
        return _jitted(lambda x, v: jax.jvp(grad, (x,), (v,))[1], models.ROSEN_X, models.ROSEN_V)
    if kind == "hessian":
        return _jitted(jax.hessian(m.rosenbrock), models.ROSEN_SMALL)
    return _jitted(jax.jacfwd(m.brusselator), models.FIELDS)


def matrix_asdex(kind: str) -> Run:
    import asdex

    _, m = _jax()
    if kind == "hessian":
        op = asdex.hessian(m.rosenbrock, m.ROSEN_SMALL, output_format="dense")
        return _jitted(op, models.ROSEN_SMALL)
    return _jitted(asdex.jacobian(m.brusselator, m.FIELDS), models.FIELDS)


def matrix_scipy(kind: str) -> Run:
    from scipy.optimize import rosen_hess, rosen_hess_prod

    if kind == "hvp":
        return partial(rosen_hess_prod, models.ROSEN_X, models.ROSEN_V)
    return partial(rosen_hess, models.ROSEN_SMALL)


def _ode(scope: dict[str, Any], model: str) -> list[Any]:
    """Return the right-hand side, misfit, start, output times and parameters."""
    names = [f"{model}_rhs", f"{model}_misfit"]
    names += [f"{model.upper()}_{part}" for part in ("Y0", "TS", "P")]
    return [scope[name] for name in names]


def ode_undertow(model: str, adjoint: str) -> Run:
    import undertow
    import undertow.ode

    rhs, misfit, y0, ts, p0 = _ode(vars(models), model)
    span = (float(ts[0]), float(ts[-1]))

    def loss(p: Array) -> Array:
        solution = undertow.ode.solve_ivp(
            rhs, span, y0, t_eval=ts, args=(p,), rtol=models.TOL, atol=models.TOL, adjoint=adjoint
        )
        return misfit(solution.y)

    return partial(undertow.value_and_grad(loss), p0)


def ode_diffrax(model: str, adjoint: str) -> Run:
    import diffrax as dx

    jax, m = _jax()
    rhs, misfit, y0, ts, p0 = _ode(vars(m), model)
    limit = 256  # tight, and all checkpointed, so that nothing is recomputed
    methods = {
        "checkpoint": dx.RecursiveCheckpointAdjoint(checkpoints=limit),
        "backsolve": dx.BacksolveAdjoint(),
        "forward": dx.ForwardMode(),
    }
    solve = partial(
        dx.diffeqsolve,
        saveat=dx.SaveAt(ts=ts),
        stepsize_controller=dx.PIDController(rtol=models.TOL, atol=models.TOL),
        adjoint=methods[adjoint],
        max_steps=limit,
        throw=False,
    )

    def loss(p: Array) -> tuple[Array, Array]:
        value = misfit(solve(dx.ODETerm(rhs), dx.Tsit5(), ts[0], ts[-1], None, y0, p).ys.T)
        return value, value

    derive = jax.jacfwd if adjoint == "forward" else jax.grad
    return _jitted(lambda p: derive(loss, has_aux=True)(p)[::-1], p0)


def ode_torchdiffeq(model: str, backsolve: bool) -> Run:
    import torchdiffeq

    torch, m = _torch()
    rhs, misfit, y0, ts, p0 = _ode(vars(m), model)
    p = p0.clone().requires_grad_()
    solve = torchdiffeq.odeint
    if backsolve:
        solve = partial(torchdiffeq.odeint_adjoint, adjoint_params=(p,))

    def run() -> Any:
        value = misfit(solve(lambda t, y: rhs(t, y, p), y0, ts, rtol=models.TOL, atol=models.TOL).T)
        return value.detach(), torch.autograd.grad(value, p)[0]

    return run

"""`minimize`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.optimize
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, OptimizeResult

import undertow as ut
from undertow.optimize.adam import MAXITER, adam
from undertow.optimize.parameters import Parameters, flattened
from undertow.optimize.progress import listener, progress_bar

_WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")
_WITH_HESSIAN_PRODUCTS = ("newton-cg", "trust-ncg", "trust-krylov", "trust-constr")
_WITH_HESSIAN = ("dogleg", "trust-exact")


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    progress: bool = False,
    backend: Any = "auto",
) -> Any:
    """`scipy.optimize.minimize`, given the exact derivatives that `method` can use.

    `x0` is any structure of numbers. `fun`, the constraints and `callback` receive that
    structure, and the result's `x` has it. `bounds` takes SciPy's forms, or a dict of
    `(min, max)` pairs named like the parameters. `method="adam"` has the options `learning_rate`
    (a number, or a function of the step), `beta1`, `beta2`, `eps`, `maxiter` and `gtol`.

    A `jac`, `hess` or `hessp` of your own is used as in SciPy. A scheme of differences, such as
    "2-point", gets the exact derivative.
    """
    parameters, options = Parameters(x0), dict(options or {})
    args = args if isinstance(args, tuple) else (args,)
    name = method.lower() if isinstance(method, str) else method
    if isinstance(bounds, Mapping):
        bounds = Bounds(*parameters.limits(bounds))
    if name == "adam":
        if constraints:
            raise ValueError("method='adam' takes no constraints: use bounds, or method='SLSQP'")
        options = {"maxiter": MAXITER, **({} if tol is None else {"gtol": tol}), **options}
    objective = _Objective(fun, args, parameters, backend, jac)

    with progress_bar(progress, options.get("maxiter")) as advance:
        notify = listener(callback, parameters, name)

        def report(intermediate_result: Any) -> None:
            state = intermediate_result
            if not isinstance(state, OptimizeResult):  # TNC passes the bare point
                state = OptimizeResult(x=state, fun=objective.value(state))
            advance(state.fun)
            notify(state)

        if name == "adam":
            limits = _limits(bounds, parameters.start.size)
            result = adam(objective.value_and_gradient, parameters.start, limits, report, **options)
        else:
            result = scipy.optimize.minimize(
                x0=parameters.start,
                method=method,
                bounds=bounds,
                constraints=_constraints(constraints, parameters, backend),
                tol=tol,
                callback=report if progress or callback else None,
                options=options,
                **objective.arguments_for(name, hess, hessp),
            )
    gradient = "grad" if name == "trust-constr" else "jac"
    if result.get(gradient) is not None:
        result[gradient] = parameters.tangent(result[gradient])
    result.x = parameters.unravel(result.x)
    return result


class _Objective:
    def __init__(
        self, fun: Callable[..., Any], args: Any, parameters: Parameters, backend: Any, jac: Any
    ) -> None:
        gives_both = bool(jac) and not (callable(jac) or isinstance(jac, str))

        @functools.wraps(fun, assigned=(), updated=())
        def number(x: Any, *args: Any) -> Any:
            found = fun(x, *args)[0] if gives_both else fun(x, *args)
            # SciPy accepts an array of one element.
            return found.sum() if getattr(found, "shape", ()) in ((1,), (1, 1)) else found

        def with_jac(x: Any, *args: Any) -> Any:
            value, gradient = fun(x, *args) if gives_both else (number(x, *args), jac(x, *args))
            return value, parameters.in_order(gradient)

        self.fun, self.args, self.parameters, self.backend = number, args, parameters, backend
        self.has_jac = gives_both or callable(jac)
        self.differentiated = (
            with_jac if self.has_jac else ut.value_and_grad(number, backend=backend)
        )

    def value(self, vector: Any) -> Any:
        return ut.jit(self.fun)(self.parameters.unravel(vector), *self.args)

    def value_and_gradient(self, vector: Any) -> tuple[Any, Any]:
        value, gradient = self.differentiated(self.parameters.unravel(vector), *self.args)
        return value, flattened(gradient).astype(float, copy=False)

    def hessian_product(self, vector: Any, direction: Any) -> Any:
        fun, args, parameters = self.fun, self.args, self.parameters
        bound = functools.wraps(fun, assigned=(), updated=())(lambda x: fun(x, *args))
        primal, tangent = parameters.unravel(vector), parameters.tangent(direction.astype(float))
        product = ut.hvp(bound, (primal,), (tangent,), backend=self.backend)
        return flattened(product[0]).astype(float, copy=False)

    def arguments_for(self, method: Any, hess: Any, hessp: Any) -> dict[str, Any]:
        arguments: dict[str, Any] = {"fun": self.value_and_gradient, "jac": True}
        if method in _WITHOUT_GRADIENT:
            arguments = {"fun": self.value}
        parameters, args = self.parameters, self.args
        if hess is not None and not isinstance(hess, str):  # a function, or an update strategy
            return arguments | {
                "hess": parameters.on_vectors(hess, *args) if callable(hess) else hess
            }
        if hessp is not None:

            def product(vector: Any, direction: Any) -> Any:
                given = parameters.unravel(vector), parameters.tangent(direction.astype(float))
                return parameters.in_order(hessp(*given, *args))

            return arguments | {"hessp": product}
        if self.has_jac and method in ("newton-cg", "trust-constr"):  # which estimate it from that
            return arguments | {"hess": hess}
        if method in _WITH_HESSIAN_PRODUCTS:
            arguments["hessp"] = self.hessian_product
        elif method in _WITH_HESSIAN:
            flat = self.parameters.on_vectors(self.fun, *self.args)
            arguments["hess"] = ut.hessian(flat, backend=self.backend)
        return arguments


def _limits(bounds: Any, size: int) -> tuple[Any, Any] | None:
    if bounds is None or isinstance(bounds, Bounds):
        return bounds and (np.broadcast_to(bounds.lb, size), np.broadcast_to(bounds.ub, size))
    if len(bounds) not in (1, size):
        raise ValueError(f"there are {size} parameters, but {len(bounds)} pairs of bounds")
    lower = [-np.inf if low is None else low for low, _ in bounds]
    upper = [np.inf if high is None else high for _, high in bounds]
    return np.array(lower, float), np.array(upper, float)


def _constraints(constraints: Any, parameters: Parameters, backend: Any) -> list[Any]:
    def exact(constraint: Any) -> Any:
        if isinstance(constraint, NonlinearConstraint):
            constraint = copy.copy(constraint)
            flat = parameters.on_vectors(constraint.fun)
            constraint.fun, constraint.jac = flat, ut.jacobian(flat, backend=backend)
        elif isinstance(constraint, Mapping):
            flat = parameters.on_vectors(constraint["fun"], *constraint.get("args", ()))
            jacobian = ut.jacobian(flat, backend=backend)
            return {"type": constraint["type"], "fun": flat, "jac": jacobian}
        return constraint

    is_single = isinstance(constraints, Mapping | NonlinearConstraint | LinearConstraint)
    return [exact(each) for each in ([constraints] if is_single else constraints or ())]

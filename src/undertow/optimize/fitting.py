"""`least_squares` and `curve_fit`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np
import scipy.optimize

import undertow as ut
from undertow.optimize.parameters import Parameters
from undertow.optimize.progress import listener, progress_bar

_UNBOUNDED = -np.inf, np.inf


def least_squares(
    fun: Callable[..., Any],
    x0: Any,
    jac: Any = None,
    bounds: Any = _UNBOUNDED,
    method: str = "trf",
    *,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    callback: Callable[..., Any] | None = None,
    sparse: Any = False,
    progress: bool = False,
    backend: Any = "auto",
    **options: Any,
) -> Any:
    """`scipy.optimize.least_squares`, given the exact Jacobian. `options` are passed on to it.

    `x0` and the residuals are any structures of numbers. `bounds` takes SciPy's forms, or a dict
    of `(min, max)` pairs named like the parameters. `sparse` is as for `undertow.jacobian`. A
    function `jac` is used as in SciPy. A scheme such as "2-point" gets the exact Jacobian.
    """
    parameters, kwargs = Parameters(x0), kwargs or {}
    flat = parameters.on_vectors(fun, *args, **kwargs)

    @functools.wraps(fun, assigned=(), updated=())
    def residuals(vector: Any) -> Any:
        found = flat(vector)
        if isinstance(found, list | tuple):  # `ravel` would leave out an integer
            found = [cast(Any, x) * 1.0 if np.isscalar(x) else x for x in found]
        is_real_array = hasattr(found, "reshape") and "complex" not in str(found.dtype)
        return found.reshape(-1) if is_real_array else ut.ravel(found)[0]

    exact = ut.jacobian(residuals, sparse=sparse, backend=backend)
    compiled, notify = ut.jit(residuals), listener(callback, parameters)
    with progress_bar(progress, options.get("max_nfev")) as advance:

        def reported(vector: Any) -> Any:
            found = compiled(vector)
            advance(0.5 * np.dot(found, found))
            return found

        result = scipy.optimize.least_squares(
            reported,
            parameters.start,
            parameters.on_vectors(jac, *args, **kwargs) if callable(jac) else exact,
            parameters.limits(bounds) if isinstance(bounds, Mapping) else bounds,
            method,
            callback=callback and (lambda intermediate_result: notify(intermediate_result)),
            **options,
        )
    result.x, result.grad = parameters.unravel(result.x), parameters.tangent(result.grad)
    return result


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = _UNBOUNDED,
    method: str | None = None,
    jac: Any = None,
    *,
    sparse: Any = False,
    progress: bool = False,
    backend: Any = "auto",
    **options: Any,
) -> tuple[Any, ...]:
    """`scipy.optimize.curve_fit`, given the exact Jacobian. `options` are passed on to it.

    If `p0` is a list, a tuple or an array, the model is `f(xdata, *p)`. For a dict, a named tuple
    or an object it is `f(xdata, p)`. The covariance is in the order of `undertow.ravel(p0)`. A
    function `jac` is called like the model.
    """
    start = np.ones(_parameter_count(f)) if p0 is None else [p0] if np.isscalar(p0) else p0
    parameters, is_spread = Parameters(start), type(start) in (list, tuple, np.ndarray)
    unravel, count = parameters.unravel, len(start) if is_spread else 0
    if sigma is not None and np.size(sigma) == 1:  # SciPy takes one number only without `jac`
        sigma = np.full(np.size(ydata), np.ravel(sigma)[0])
    if not callable(jac):
        options.pop("col_deriv", None)  # it describes the Jacobian, which is ours

    @functools.wraps(f, assigned=(), updated=())
    def model(vector: Any, x: Any) -> Any:
        p = unravel(vector)
        found = f(x, *[p[k] for k in range(count)]) if is_spread else f(x, p)
        return np.array(found) if isinstance(found, list | tuple) else found

    compiled, derivative = ut.jit(model), ut.jacobian(model, sparse=sparse, backend=backend)

    def jacobian(x: Any, *numbers: float) -> Any:
        if callable(jac):
            p = unravel(np.array(numbers))
            return jac(x, *p) if is_spread else jac(x, p)
        found = derivative(np.array(numbers), x)
        found = found if isinstance(found, np.ndarray) else found.toarray()  # for the covariance
        rows = np.shape(x)[-1] if options.get("nan_policy") == "omit" else np.size(ydata)
        return np.tile(found.ravel(), (rows, 1)) if found.size == len(numbers) else found

    with progress_bar(progress, options.get("maxfev") or options.get("max_nfev")) as advance:

        @functools.wraps(f, assigned=(), updated=())  # without p0, SciPy reads the signature
        def predict(x: Any, *numbers: float) -> Any:
            found = compiled(np.array(numbers), x)
            if np.iscomplexobj(found):
                raise TypeError(
                    "the model returns complex numbers, which curve_fit cannot fit. Pass its "
                    "residuals to least_squares, which takes their real and imaginary parts"
                )
            if progress and options.get("nan_policy") != "omit":
                advance(0.5 * np.sum((found - np.asarray(ydata)) ** 2))
            return found

        best, *rest = scipy.optimize.curve_fit(
            predict,
            xdata,
            ydata,
            None if p0 is None else parameters.start,
            sigma,
            absolute_sigma,
            check_finite,
            method=method,
            bounds=parameters.limits(bounds) if isinstance(bounds, Mapping) else bounds,
            jac=jacobian,
            **options,
        )
    return unravel(best), *rest


def _parameter_count(f: Callable[..., Any]) -> int:
    positional = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    count = sum(x.kind in positional for x in inspect.signature(f).parameters.values()) - 1
    if count < 1:
        raise ValueError("the model's signature does not say how many parameters it has: pass p0")
    return count

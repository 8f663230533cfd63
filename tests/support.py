"""Checks a function's value, effects and derivatives against plain calls of it."""

import copy
import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from undertow.capture.trace import state


def is_float(x):
    return isinstance(x, float) or (isinstance(x, np.ndarray) and x.dtype.kind == "f")


def numbers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape)


def finite_gradient(f, args, position=0, step=1e-6):
    """Central differences of plain calls, each on its own copy of the arguments."""
    x = args[position]

    def moved(index, by):
        fresh = list(copy.deepcopy(args))
        if isinstance(x, np.ndarray):
            fresh[position][index] += by
        else:
            fresh[position] += by
        return f(*fresh)

    slopes = [(moved(i, step) - moved(i, -step)) / (2 * step) for i in np.ndindex(np.shape(x))]
    return np.reshape(slopes, np.shape(x))


def check(f, *args, backend="auto", modes=("reverse", "forward")):
    """Differentiate `f` with respect to its first argument, a float or an array of them."""
    x, after = args[0], copy.deepcopy(args)
    value, slopes = f(*after), finite_gradient(f, args)
    close = {"rtol": 1e-5, "atol": 1e-7 * (1 + abs(value))}
    direction = numbers(*np.shape(x), seed=1) if isinstance(x, np.ndarray) else 0.7
    tangents = (direction, *(0 * a if is_float(a) else None for a in args[1:]))
    for mode in modes:
        given = copy.deepcopy(args)
        if mode == "reverse":
            got, gradient = ut.value_and_grad(f, backend=backend)(*given)
            assert_allclose(gradient, slopes, **close, err_msg="gradient")
        elif mode == "forward":
            got, tangent = ut.jvp(f, given, tangents, backend=backend)
            assert_allclose(tangent, np.sum(slopes * direction), **close, err_msg="jvp")
        else:
            got, product = value, ut.hvp(f, given, tangents, backend=backend)[0]
            ahead, behind = (
                finite_gradient(f, (x + step * direction, *args[1:]), step=1e-4)
                for step in (1e-4, -1e-4)
            )
            wanted, slack = (ahead - behind) / 2e-4, 1e-5 * (1 + abs(value))
            assert_allclose(product, wanted, rtol=1e-4, atol=slack, err_msg="hvp")
        assert_allclose(got, value, rtol=1e-10, atol=1e-12, err_msg=f"value in {mode} mode")
        for left, expected in zip(given, after):
            if isinstance(expected, np.ndarray):
                assert_allclose(left, expected, rtol=1e-10, atol=1e-12, err_msg="an argument")


def check_or_raises(f, *args, backend="auto", modes=("reverse", "forward")):
    """Like `check`, but if a plain call raises, so must the gradient, after the same writes."""
    after, given = copy.deepcopy(args), copy.deepcopy(args)
    try:
        f(*after)
    except Exception as error:
        with pytest.raises(type(error)):
            ut.grad(f, backend=backend)(*given)
        assert_allclose(given[0], after[0], rtol=1e-10, err_msg="writes before the exception")
    else:
        check(f, *args, backend=backend, modes=modes)


def in_pieces(f):
    """`f` inside a function that cannot be staged, so that it may be compiled as a part of it."""

    def unstageable(*args):
        locals()
        return f(*args)

    return unstageable


def concretely(f):
    """`f`, captured with its values, one operation at a time."""

    def unstageable(*args):
        locals()
        state.run_piece = None  # until this capture ends
        return f(*args)

    return unstageable


def without_source(f):
    """`f` from a copy of its module that was never in a file."""
    namespace = {"__name__": f.__module__}
    exec(compile(inspect.getsource(inspect.getmodule(f)), "<stdin>", "exec"), namespace)
    return namespace[f.__name__]

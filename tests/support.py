"""Checks a function's value, effects and derivatives against plain calls of it."""

import contextlib
import copy
import inspect
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from undertow.backends import FiniteDifferences
from undertow.engines.cpu import programs
from undertow.engines.cpu.kernels import parallel
from undertow.engines.cpu.threads import THREAD_COUNT
from undertow.engines.schedule import blocking, outer_products
from undertow.engines.schedule.trips import chunks, spreading
from undertow.testing.comparing import numbers_of
from undertow.testing.gradients import Check
from undertow.tracing.trace import SelfTracing, state
from undertow.transforms.autodiff import separate_trips
from undertow.transforms.optimise import collecting


def numbers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape)


def finite_gradient(f, args, position=0, step=1e-6):
    """Central differences of plain calls, each on its own copy of the arguments."""
    return ut.grad(f, position, backend=FiniteDifferences(step))(*copy.deepcopy(args))


def check(f, *args, backend="auto", modes=("reverse", "forward")):
    """The checks of `check_grads` for the first argument, and each entry of its gradient."""
    checks, gradient = Check(f, args, {}, 0, backend, None), None
    for mode in modes:
        if mode == "reverse":
            (gradient,) = checks.gradient()
            got, wanted = numbers_of(gradient), numbers_of(finite_gradient(f, args))
            assert_allclose(got, wanted, rtol=1e-5, atol=1e-7 * (1 + abs(checks.value)))
        elif mode == "forward":
            checks.forward()
        else:
            checks.hessian_product()
    return gradient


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


def in_parts(f):
    """`f` inside a function that cannot be staged, so that it may be compiled as a part of it."""

    def unstageable(*args):
        eval("0")
        return f(*args)

    return unstageable


class _StopCompiling(SelfTracing):
    def __call__(self):
        if state.trace:
            state.trace.compiler = None


_stop_compiling = _StopCompiling()


def concretely(f):
    """`f`, captured with its values, one operation at a time."""

    def unstageable(*args):
        eval("0")
        _stop_compiling()
        return f(*args)

    return unstageable


def without_source(f):
    """`f` from a copy of its module that was never in a file."""
    namespace = {"__name__": f.__module__}
    exec(compile(inspect.getsource(inspect.getmodule(f)), "<stdin>", "exec"), namespace)
    return namespace[f.__name__]


@contextlib.contextmanager
def spreading_everything(threads=3):
    """Small kernels and loops get threads and lanes too."""
    limits = [
        (parallel, "WORK_PER_CHUNK", 8),
        (chunks, "WORK_PER_CHUNK", 1),
        (chunks, "WORK_PER_SHARED", 0),
        (spreading, "LEAST_WORK", 0),
        (spreading, "LEAST_GAIN", 1e-9),
        (separate_trips, "FEWEST_TRIPS", 2),
        (separate_trips, "LEAST_IN_LANES", 0),
        (collecting, "FEWEST_TRIPS", 2),
        (blocking, "LARGE", 64),
        (blocking, "BLOCK", 64),
        (blocking, "FEWEST_ROWS", 16),
        (outer_products, "SMALLEST", 4),
        (programs, "_sources", lambda: None),  # which the cache on disk does not know of
    ]
    before = THREAD_COUNT.value
    with contextlib.ExitStack() as stack:
        for owner, name, value in limits:
            stack.enter_context(mock.patch.object(owner, name, value))
        THREAD_COUNT.value = threads
        stack.callback(setattr, THREAD_COUNT, "value", before)
        yield THREAD_COUNT


def printed_with_threads(script, threads):
    """What a script prints in a new process that may use so many."""
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "PYTHONHASHSEED": "0"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout

"""Functions that undertow cannot see into, and programs that call them."""

import ctypes
import ctypes.util

import numpy as np
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import finite_gradient, numbers

LIBM = ctypes.CDLL(ctypes.util.find_library("m"))


def c_function(name):
    function = LIBM[name]
    function.argtypes, function.restype = [ctypes.c_double], ctypes.c_double
    return function


def opaque(x):
    """The identity, by way of bytes."""
    x = np.asarray(x)
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape).copy()[()]


def sine(x):
    return np.sin(opaque(x))


def sine_jvp(primals, tangents):
    return sine(*primals), np.cos(primals[0]) * tangents[0]


def sine_vjp(x):
    return sine(x), lambda cotangent: (np.cos(x) * cotangent,)


def closed_jvp(primals, tangents):
    return sine(*primals), opaque(np.cos(primals[0]) * tangents[0])


def closed_vjp(x):
    return sine(x), lambda cotangent: (opaque(np.cos(x) * cotangent),)


def iterated(x, step, count=12):
    u = x.copy()
    for _ in range(count):
        u[1:] += 0.3 * step(u)[:-1]
    return np.sum(u**2)


def check_both_modes(way, f, x, *rest):
    """Against central differences of plain calls."""
    slopes, direction = finite_gradient(f, (x, *rest)), numbers(*np.shape(x), seed=1)[()]
    value, gradient = way(ut.value_and_grad, f)(x, *rest)
    assert_allclose(value, f(x, *rest), rtol=1e-12)
    assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-7)
    _, tangent = way(ut.jvp, f, (x, *rest), (direction, *map(ut.zero_tangent, rest)))
    assert_allclose(tangent, np.sum(slopes * direction), rtol=1e-6, atol=1e-7)

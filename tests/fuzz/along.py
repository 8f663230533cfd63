"""Operators that call a program many times, or give more than one slope.

Each is applied to the program on a line through its arguments, which hands it copies. So these
suit programs that change nothing else. Each returns the first and second derivatives on the
line, or None for one that it does not find.
"""

import numpy as np

import undertow as ut

MIX = np.array([0.6, -0.8, 0.0])  # of length 1


def mapped(at, point, direction, backend):
    """The other lanes may take other branches, and make other numbers of trips."""
    slope = ut.grad(lambda t: at(point + t * direction))
    return ut.vmap(slope, backend=backend)(np.array([0.2, 0.0, -0.1]))[1], None


def _last_row(at, point, count, **options):
    return ut.jacobian(lambda z: np.append(z[:count] ** 2, at(z)), **options)(point)[-1:]


def wide_jacobian(at, point, direction, backend):
    return (_last_row(at, point, 2, backend=backend) @ direction)[0], None


def tall_jacobian(at, point, direction, backend):
    def outputs(t):
        return np.ones(9) * at(point + (t @ MIX) * direction)

    return ut.jacobian(outputs, backend=backend)(np.zeros(3))[-1] @ MIX, None


def hessian(at, point, direction, backend):
    matrix = ut.hessian(lambda t: at(point + (t @ MIX) * direction), backend=backend)(np.zeros(3))
    return None, MIX @ matrix @ MIX


def jet(at, point, direction, backend):
    return tuple(ut.jet(at, (point,), ((direction, 0 * direction),), backend=backend)[1])


def laplacian(at, point, direction, backend):
    operator = ut.laplacian(lambda t: at(point + (t @ MIX) * direction), backend=backend)
    return None, operator(np.zeros(3))


OPERATORS = {x.__name__: x for x in (mapped, wide_jacobian, tall_jacobian, hessian, jet, laplacian)}


def prepare(name, scalar, tangents, backend):
    """For a program of `x`, `y` and `n`."""

    def run(x, y, n):
        length, shape = len(x), y.shape

        def at(z):
            return scalar(z[:length].copy(), z[length:].reshape(shape).copy(), n)

        return None, OPERATORS[name](at, np.append(x, y), np.append(*tangents[:2]), backend)

    return run

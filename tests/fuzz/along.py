"""Operators that call a program many times, or give more than one slope.

Each is applied to the program as a function of one vector, which hands it copies. So these suit
programs that change nothing else. Each returns the first and second derivatives along a line, or
None for one that it does not find. The first may be of the objective alone, or of all the outputs.
"""

import numpy as np

import undertow as ut

MIX = np.array([0.6, -0.8, 0.0])  # of length 1


class Line:
    def __init__(self, f, arguments, tangents):
        x, y, self.n = arguments
        self.f, self.shape = f, y.shape
        self.point, self.direction = np.append(x, y), np.append(*tangents[:2])

    def call(self, z):
        length = self.shape[1]
        return self.f(z[:length].copy(), z[length:].reshape(self.shape).copy(), self.n)

    def objective(self, z):
        result = self.call(z)
        # As a float, since the derivative of an integer is None.
        return 1.0 * (result[0] if isinstance(result, tuple) else result)

    def outputs(self, z):
        result = self.call(z)
        parts = [result[0], *result[1]] if isinstance(result, tuple) else [result]
        return np.concatenate([np.ravel(np.array(part, float)) for part in parts])

    def at(self, t):
        return self.point + t * self.direction


def mapped(line, backend):
    """The other lanes may take other branches, and make other numbers of trips."""
    slope = ut.grad(lambda t: line.objective(line.at(t)))
    return ut.vmap(slope, backend=backend)(np.linspace(-0.1, 0.1, 9))[4], None


def wide_jacobian(line, backend):
    matrix = ut.jacobian(lambda z: line.outputs(z)[:9], backend=backend)(line.point)
    return matrix @ line.direction, None


def tall_jacobian(line, backend):
    jacobian = ut.jacobian(lambda t: line.outputs(line.at(t @ MIX)), backend=backend)
    return jacobian(np.zeros(3)) @ MIX, None


def sparse_jacobian(line, backend):
    jacobian = ut.jacobian(line.outputs, sparse=True, backend=backend)
    return jacobian(line.point) @ line.direction, None


def hessian(line, backend):
    hessian = ut.hessian(lambda t: line.objective(line.at(t @ MIX)), backend=backend)
    return None, MIX @ hessian(np.zeros(3)) @ MIX


def sparse_hessian(line, backend):
    matrix = ut.hessian(line.objective, sparse=True, backend=backend)(line.point)
    return None, line.direction @ (matrix @ line.direction)


def jet(line, backend):
    series = (line.direction, 0 * line.direction)
    return tuple(ut.jet(line.objective, (line.point,), (series,), backend=backend)[1])


def laplacian(line, backend):
    laplacian = ut.laplacian(lambda t: line.objective(line.at(t @ MIX)), backend=backend)
    return None, laplacian(np.zeros(3))


_JACOBIANS = wide_jacobian, tall_jacobian, sparse_jacobian
OPERATORS = {x.__name__: x for x in (mapped, *_JACOBIANS, hessian, sparse_hessian, jet, laplacian)}


def prepare(name, world, backend):
    """For a program of `x`, `y` and `n`."""
    return lambda *args: (None, OPERATORS[name](Line(world.f, args, world.tangents()), backend))

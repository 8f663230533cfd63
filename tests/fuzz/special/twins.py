"""The derivatives of a twin, from its values on a small circle in the complex plane.

This is Cauchy's formula. It uses nothing of undertow, and is good to about ten digits.
"""

import itertools
import math

import numpy as np
from scipy import linalg

SAMPLES = 16
RADII = 0.04 / 2 ** np.arange(6)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


def sinc(z):
    return np.sinc(z / np.pi)


def exprel(z):
    return np.exp(z / 2) * sinc(0.5j * z)


def softplus(z):
    return np.log(1 + np.exp(z))


def cubic_root(z):
    """Solves r³ + r = z."""
    return 2 / 3**0.5 * np.sinh(np.arcsinh(1.5 * 3**0.5 * z) / 3)


def logm(a):
    """The integral of d / (1 + t d) from 0 to 1, where d = a - 1. It needs no eigenvectors."""
    d = a - np.eye(3)
    values = np.linalg.solve(np.eye(3) + (_NODES[:, None, None] + 1) / 2 * d, d[None])
    return values.T.dot(_WEIGHTS / 2).T


def sqrtm(a):
    return linalg.expm(logm(a) / 2)


NAMES = {x.__name__: x for x in (sinc, exprel, softplus, cubic_root, logm, sqrtm)}


class Twin:
    """A twin at one point. `define(names)` gives its function."""

    def __init__(self, define, point):
        self.f = define(NAMES | {"side": self.side, "huber": self.huber})
        self.point, self.sides, self.replay = point, [], None
        self.value = np.real(self.f(point + 0j))

    def side(self, z):
        """The sign of `z` at the centre, so that the whole circle is on one analytic piece."""
        if self.replay:
            return next(self.replay)
        self.sides.append(np.where(np.real(z) < 0, -1.0, 1.0))
        return self.sides[-1]

    def huber(self, z, limit):
        size = self.side(z) * z
        return np.where(self.side(size - limit) < 0, z * z / 2, limit * (size - limit / 2))

    def _at(self, x):
        self.replay = iter(self.sides)
        return self.f(x)

    def along(self, direction, radii=RADII):
        """The value and three derivatives along a line."""
        turns = np.exp(-2j * np.pi * np.arange(SAMPLES // 2 + 1) / SAMPLES)
        for radius in radii:
            values = np.array([self._at(self.point + radius * t * direction) for t in turns])
            terms = np.fft.irfft(values, axis=0)  # as the lower half mirrors the upper
            if np.max(abs(terms[-2:])) < 1e-12 * (1 + np.max(abs(values))):
                return [terms[k] * math.factorial(k) / radius**k for k in range(4)]
        raise ArithmeticError(f"the twin is not analytic at {self.point}")

    def jacobian(self):
        return np.stack([self.along(axis)[1] for axis in np.eye(len(self.point))], axis=-1)

    def laplacian(self):
        return sum(self.along(axis)[2] for axis in np.eye(len(self.point)))

    def hessian(self):
        axes = np.eye(len(self.point))
        matrix = np.diag([self.along(axis)[2] for axis in axes])
        for i, j in itertools.combinations(range(len(axes)), 2):
            both = self.along(axes[i] + axes[j])[2]
            matrix[i, j] = matrix[j, i] = (both - matrix[i, i] - matrix[j, j]) / 2
        return matrix

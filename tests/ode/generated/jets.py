"""Numbers with their first and second derivatives, for closed forms without undertow."""

import numpy as np


class Jet:
    __array_ufunc__ = None  # so that NumPy's numbers leave the arithmetic to this class

    def __init__(self, value, first, second):
        self.value, self.first, self.second = value, first, second

    @staticmethod
    def variables(values):
        count = len(values)
        return [Jet(x, row, np.zeros((count, count))) for x, row in zip(values, np.eye(count))]

    def through(self, value, slope, curvature):
        second = slope * self.second + curvature * np.outer(self.first, self.first)
        return Jet(value, slope * self.first, second)

    def __add__(self, other):
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.first, self.second)
        return Jet(self.value + other.value, self.first + other.first, self.second + other.second)

    def __mul__(self, other):
        if not isinstance(other, Jet):
            return self.through(self.value * other, other, 0)
        mixed = np.outer(self.first, other.first)
        return Jet(
            self.value * other.value,
            self.first * other.value + self.value * other.first,
            self.second * other.value + self.value * other.second + mixed + mixed.T,
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self):
        return self * -1

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __truediv__(self, other):
        return self * (1 / other)

    def __rtruediv__(self, other):
        x = self.value
        return other * self.through(1 / x, -1 / x**2, 2 / x**3)


def value_of(x):
    return x.value if isinstance(x, Jet) else x


def exp(x):
    return x.through(*[np.exp(x.value)] * 3) if isinstance(x, Jet) else np.exp(x)


def log(x):
    return x.through(np.log(x.value), 1 / x.value, -1 / x.value**2)

"""Recover a rod's diffusivity and rate of cooling from one noisy temperature profile."""

from timeit import timeit

import numpy as np
from scipy.optimize import minimize

import undertow as ut

STEPS = 2000


def simulate(params, initial):
    """Plain NumPy: a loop, with slices written in place."""
    diffusivity, cooling = params
    u = initial.copy()
    for _ in range(STEPS):
        u[1:-1] += diffusivity * (u[2:] - 2 * u[1:-1] + u[:-2]) - cooling * u[1:-1] / STEPS
    return u


def misfit(params, initial, observed):
    return np.sum((simulate(params, initial) - observed) ** 2)


def milliseconds(f, *args):
    return 1e3 * min(timeit(lambda: f(*args), number=1) for _ in range(10))


def main():
    position = np.linspace(0, 1, 200)
    initial = np.exp(-(((position - 0.3) / 0.05) ** 2)) + 1.0 * (abs(position - 0.7) < 0.05)
    truth, guess = np.array([0.21, 0.6]), np.array([0.05, 0.1])
    noise = 1e-3 * np.random.default_rng(0).standard_normal(position.size)
    data = initial, simulate(truth, initial) + noise

    misfit_and_gradient = ut.value_and_grad(misfit)
    first_call = timeit(lambda: misfit_and_gradient(guess, *data), number=1)
    fit = minimize(misfit_and_gradient, guess, args=data, jac=True, bounds=[(0, 0.45), (0, 5)])

    print(f"{'':12}{'true':>8}{'guess':>8}{'fitted':>8}")
    for name, *values in zip(["diffusivity", "cooling"], truth, guess, fit.x):
        print(f"{name:12}" + "".join(f"{value:8.4f}" for value in values))
    print(f"\nscipy.optimize.minimize took {fit.nfev} gradients.\n")
    print(f"NumPy, value alone:            {milliseconds(misfit, guess, *data):8.2f} ms")
    print(
        f"undertow, value and gradient:  {milliseconds(misfit_and_gradient, guess, *data):8.2f} ms"
    )
    print(f"undertow, first call:          {1e3 * first_call:8.2f} ms")
    return truth, fit.x


if __name__ == "__main__":
    main()

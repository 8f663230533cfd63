"""Fit an epidemic model to noisy counts of the sick, and plot the fit and its forecast."""

import sys

import numpy as np
from matplotlib.figure import Figure

import undertow as ut
from undertow.ode import solve_ivp
from undertow.optimize import least_squares

POPULATION = 10_000
NOISE = 0.15  # of the logarithm of a count


def sir(t, y, contact, recovery):
    susceptible, sick = y
    infections = contact * susceptible * sick / POPULATION
    return [-infections, infections - recovery * sick]


def sick_on(days, logs):
    """The parameters are logarithms, which keeps them positive."""
    contact, recovery, first_cases = np.exp(logs)
    y0 = [POPULATION - first_cases, first_cases]
    return solve_ivp(sir, (0, days[-1]), y0, t_eval=days, args=(contact, recovery), rtol=1e-7).y[1]


def residuals(logs, days, counts):
    return np.log(sick_on(days, logs) / counts) / NOISE


def plot(path, days, counts, curves, spread):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    grid, truth, guess, fitted = curves
    band = fitted - 2 * spread, fitted + 2 * spread
    axes.fill_between(grid, *band, color="C0", alpha=0.2, lw=0, label="two standard errors")
    axes.plot(grid, fitted, color="C0", label="fit")
    axes.plot(grid, truth, "k--", lw=1, label="truth")
    axes.plot(grid, guess, ":", color="gray", label="first guess")
    axes.plot(days, counts, "o", color="C1", ms=4, label="counts")
    axes.set(xlabel="day", ylabel="people sick", xlim=(0, grid[-1]), ylim=(0, None))
    axes.set_title(f"An SIR model fitted to the first {days[-1]:.0f} days")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main(path="epidemic.png"):
    truth, guess = np.log([0.45, 0.15, 5.0]), np.log([0.3, 0.1, 1.0])
    days, grid = np.arange(1.0, 37.0), np.linspace(0, 70, 281)
    counts = sick_on(days, truth) * np.random.default_rng(0).lognormal(0, NOISE, days.size)

    fit = least_squares(residuals, guess, args=(days, counts))
    fitted, covariance = fit.x, np.linalg.inv(fit.jac.T @ fit.jac)
    slopes = ut.jacobian(sick_on, argnums=1)(grid, fitted)
    spread = np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))

    print(f"{'':12}{'true':>8}{'fitted':>8}{'error':>8}")
    errors = np.sqrt(np.diag(covariance))
    for name, *logs, error in zip(["contact", "recovery", "first cases"], truth, fitted, errors):
        print(f"{name:12}{np.exp(logs[0]):8.3f}{np.exp(logs[1]):8.3f}{error:8.1%}")
    plot(path, days, counts, [grid, *(sick_on(grid, x) for x in (truth, guess, fitted))], spread)
    print(f"The plot is in {path}.")
    return truth, fitted, errors


if __name__ == "__main__":
    main(*sys.argv[1:])

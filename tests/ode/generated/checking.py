"""Compares the derivatives through `solve_ivp` with a generated problem's closed form."""

import functools

import numpy as np

import undertow as ut
from tests.ode.generated.forms import FORMS
from undertow.ode import solve_ivp

PROMISE = 10  # tolerances


@functools.cache
def _derivative(family, method, order, every, form):
    def loss(point, units, setting, weights, rtol):
        p, times = point * units, setting.times
        options = {"max_step": times[-1] / 200} if method == "RK4" else {}
        options |= {"checkpoint_every": every, "rtol": rtol, "atol": 1e-3 * rtol}
        slope, y0, own, place = form(family.slope, family.start(p, setting), times[-1])
        span, args = (0.0, times[-1]), (p, setting)
        found = solve_ivp(slope, span, y0, method, times, args=args, **options, **own)
        return np.sum(weights * found.y[place])

    return (ut.grad if order == 1 else ut.hessian)(loss)


def worst_error(problem, method, order, rtol, checkpoint_every=None, form="plain"):
    """Of any entry, in units of `rtol` times that entry's own size.

    A sum's size is that of its terms. The closed form itself is only good to some rounding errors
    of the largest output or derivative, which are allowed for.
    """
    exact, worst = problem.derivatives[order], 0.0
    units = np.abs(problem.setting.drive)
    units = np.append(units, np.max(units))[: len(exact)].reshape(-1, *[1] * (exact.ndim - 1))
    sizes = np.max([np.max(np.abs(x.T / units.ravel())) for x in problem.in_own_units], axis=0)
    of_parameters = problem.units if order == 1 else np.outer(problem.units, problem.units)
    rounding = 1e-13 * sizes * units * of_parameters
    derivative = _derivative(problem.family, method, order, checkpoint_every, FORMS[form])
    for weights in problem.weights:
        args = problem.point, problem.units, problem.setting, weights, rtol
        error = np.abs(derivative(*args) - _sum(weights, exact))
        allowed = _sum(np.abs(weights), rtol * np.abs(exact) + rounding) + 1e-300
        worst = np.maximum(worst, np.max(error / allowed))
    return float(worst)


def _sum(weights, table):
    return np.tensordot(weights, table, 2)

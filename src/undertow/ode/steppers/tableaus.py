"""The coefficients of the explicit Runge-Kutta methods."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polymul
from scipy.integrate import DOP853


class Tableau(NamedTuple):
    order: int
    last: int  # the stage that is the slope at the step's end, which the next step starts from
    nodes: Any
    weights: Any  # row i combines the stages into the state of stage i
    basis: Any  # row j combines them into the dense output's coefficient of θ^j: see `Step`
    error: Any  # combines them into an error estimate one order down. None for a fixed step.
    rough_error: Any = None  # one of a lower order still, by which the first is scaled down


def _tableau(
    order: int,
    nodes: Sequence[float],
    rows: Sequence[Sequence[float]],
    polynomials: Sequence[Any],
    embedded: Sequence[float] | None = None,
) -> Tableau:
    weights = np.array([[*row, *[0.0] * (len(nodes) - len(row))] for row in [(), *rows]])
    error = None if embedded is None else weights[-1] - embedded
    basis = np.array(polynomials).T.copy()
    return Tableau(order, len(nodes) - 1, np.array(nodes, float), weights, basis, error)


def _hermite(solution: Sequence[float]) -> list[Any]:
    """The cubic that has the right state and slope at both ends of the step."""
    cubics = [weight * np.array([0.0, 3.0, -2.0]) for weight in solution]
    return [cubics[0] + [1.0, -2.0, 1.0], *cubics[1:], [0.0, -1.0, 1.0]]


_CLASSICAL = [1 / 6, 1 / 3, 1 / 3, 1 / 6]
RK4 = _tableau(
    4, [0, 1 / 2, 1 / 2, 1, 1], [[1 / 2], [0, 1 / 2], [0, 0, 1], _CLASSICAL], _hermite(_CLASSICAL)
)

# Bogacki and Shampine.
_THIRD = [2 / 9, 1 / 3, 4 / 9]
RK23 = _tableau(
    3,
    [0, 1 / 2, 3 / 4, 1],
    [[1 / 2], [0, 3 / 4], _THIRD],
    _hermite(_THIRD),
    [7 / 24, 1 / 4, 1 / 3, 1 / 8],
)

# Dormand and Prince. Shampine's dense output is the Hermite cubic plus a multiple of θ²(1 - θ)².
_FIFTH = [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84]
_QUARTIC = [
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
]
RK45 = _tableau(
    5,
    [0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1],
    [
        [1 / 5],
        [3 / 40, 9 / 40],
        [44 / 45, -56 / 15, 32 / 9],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
        _FIFTH,
    ],
    np.pad(_hermite(_FIFTH), [(0, 0), (0, 1)]) + np.outer(_QUARTIC, [0, 1, -2, 1]),
    [5179 / 57600, 0, 7571 / 16695, 393 / 640, -92097 / 339200, 187 / 2100, 1 / 40],
)

# Tsitouras.
TSIT5 = _tableau(
    5,
    [0, 0.161, 0.327, 0.9, 0.9800255409045097, 1, 1],
    [
        [0.161],
        [-0.008480655492356989, 0.335480655492357],
        [2.8971530571054935, -6.359448489975075, 4.3622954328695815],
        [5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525],
        [
            5.86145544294642,
            -12.92096931784711,
            8.159367898576159,
            -0.071584973281401,
            -0.028269050394068383,
        ],
        [
            0.09646076681806523,
            0.01,
            0.4798896504144996,
            1.379008574103742,
            -3.290069515436081,
            2.324710524099774,
        ],
    ],
    [
        -1.0530884977290216
        * polymul([-1.3299890189751412, 1], [0.7139816917074209, -1.4364028541716351, 1]),
        0.1017 * np.array([0, 1.2949852507374631, -2.1966568338249754, 1]),
        2.490627285651253 * np.array([0, 1.5780346820809249, -2.3853564547206166, 1]),
        -16.548102889244902 * polyfromroots([0, 1.2171292729553324, 0.6162040603780009]),
        47.37952196281928 * polyfromroots([0, 1.2030712083723626, 0.6580472926535474]),
        -34.87065786149661 * polyfromroots([0, 1.2, 2 / 3]),
        2.5 * polyfromroots([0, 1, 0.6]),
    ],
    [
        0.09468075576583946,
        0.009183565540343254,
        0.4877705284247616,
        1.234297566930479,
        -2.7077123499835256,
        1.866628418170587,
        1 / 66,
    ],
)


def _dop853() -> Tableau:
    """Dormand and Prince's method of order 8, from SciPy. Three stages serve the dense output."""
    last, count = DOP853.n_stages, DOP853.D.shape[1]
    weights = np.zeros((count, count))
    weights[:last, :last], weights[last, :last] = DOP853.A, DOP853.B
    weights[last + 1 :] = DOP853.A_EXTRA
    basis = np.zeros((7, count))
    basis[:3, : last + 1] = np.transpose(_hermite(DOP853.B))
    for row, roots in zip(DOP853.D, ([0, 1, 1], [0, 0, 1, 1], [0, 0, 1, 1, 1], [0] * 3 + [1] * 3)):
        basis[: len(roots) + 1] += (-1) ** sum(roots) * np.outer(polyfromroots(roots), row)
    errors = (np.pad(error, (0, 3)) for error in (DOP853.E5, 0.1 * DOP853.E3))
    return Tableau(8, last, np.r_[DOP853.C, 1, DOP853.C_EXTRA], weights, basis, *errors)


BY_NAME = {"RK45": RK45, "Tsit5": TSIT5, "RK23": RK23, "RK4": RK4, "DOP853": _dop853()}

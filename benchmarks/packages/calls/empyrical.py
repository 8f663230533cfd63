"""Performance of portfolios."""

import empyrical
import numpy as np

from benchmarks.packages.calls import at

RETURNS = np.random.default_rng(0).normal(4e-4, 0.01, (750, 5))
WEIGHTS = [0.1, 0.3, 0.2, 0.25, 0.15]


@at(WEIGHTS)
def sharpe(weights):
    return empyrical.sharpe_ratio(RETURNS @ weights)


@at(WEIGHTS)
def drawdown(weights):
    return empyrical.max_drawdown(RETURNS @ weights)


@at(WEIGHTS)
def sortino(weights):
    return empyrical.sortino_ratio(RETURNS @ weights) + empyrical.beta(
        RETURNS @ weights, RETURNS[:, 0]
    )

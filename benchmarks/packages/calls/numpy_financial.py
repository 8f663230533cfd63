"""Loans and cash flows."""

import numpy as np
import numpy_financial as npf

from benchmarks.packages.calls import at


@at([0.004, 2e5])
def interest_paid(loan):
    return np.sum(npf.ipmt(loan[0], np.arange(1, 361), 360, loan[1]))


@at([-100, 20, 30, 40, 35, 10])
def internal_rate(flows):
    return npf.irr(flows) + npf.npv(0.05, flows)


@at([-1200, 2e5])
def implied_rate(p):
    return npf.rate(360, p[0], p[1], 0.0)

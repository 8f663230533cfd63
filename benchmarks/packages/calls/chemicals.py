"""Properties of chemicals and mixtures."""

import chemicals
import numpy as np

from benchmarks.packages.calls import at


@at([8.95, 510.6, -15.95], np.linspace(95, 180, 30))
def vapour_pressure(p, temperatures):
    return sum(np.log(chemicals.Antoine(t, p[0], p[1], p[2])) for t in temperatures)


@at([1.685, 0.742, 0.532, 2.4])
def flash(ratios):
    return chemicals.flash_inner_loop([0.4, 0.3, 0.2, 0.1], list(ratios))[0]


@at([1.3e-5, 9.1e-6, 1.1e-5])
def gas_viscosity(viscosities):
    return chemicals.Wilke([0.2, 0.5, 0.3], list(viscosities), [64.06, 46.07, 28.0])

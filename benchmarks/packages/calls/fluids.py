"""Flow in pipes, and the atmosphere."""

import fluids
import numpy as np

from benchmarks.packages.calls import at


@at([0.1, 1e-4], np.linspace(0.5, 5, 40))
def pressure_drop(pipe, flows):
    return sum(fluids.one_phase_dP(m, 998.0, 1e-3, pipe[0], pipe[1], L=50.0) for m in flows)


@at([0.05, 0.3])
def two_phase(p):
    return fluids.Friedel(0.6, p[1], 915.0, 2.67, 180e-6, 14e-6, 0.0487, p[0], roughness=1e-5)


@at(np.linspace(500, 30000, 20))
def atmosphere(heights):
    return sum(fluids.ATMOSPHERE_1976(z).rho for z in heights)

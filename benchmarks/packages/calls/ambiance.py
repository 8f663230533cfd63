"""The standard atmosphere."""

import numpy as np
from ambiance import Atmosphere

from benchmarks.packages.calls import at


@at(np.linspace(300, 40000, 200))
def density(heights):
    return np.sum(Atmosphere(heights).density)


@at([9500.0, 230.0])
def reynolds_number(flight):
    air = Atmosphere(flight[0])
    return (flight[1] * 3.0 / air.kinematic_viscosity)[0]


@at([30000.0, 70000.0])
def pressure_altitude(pressures):
    return np.sum(Atmosphere.from_pressure(pressures).h)

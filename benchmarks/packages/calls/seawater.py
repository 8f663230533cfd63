"""Properties of the ocean."""

import numpy as np
import seawater

from benchmarks.packages.calls import at

PRESSURE, SALINITY = np.linspace(5, 3000, 300), np.linspace(34.2, 35.1, 300)
TEMPERATURE = 2 + 18 * np.exp(-PRESSURE / 600)


@at(TEMPERATURE)
def potential_density(temperature):
    return np.sum(seawater.pden(SALINITY, temperature, PRESSURE))


@at(TEMPERATURE)
def sound(temperature):
    return np.sum(10 / seawater.svel(SALINITY, temperature, PRESSURE))


@at(TEMPERATURE)
def buoyancy(temperature):
    return np.sum(seawater.bfrq(SALINITY, temperature, PRESSURE, 30)[0])

"""Wind power."""

import numpy as np
import pandas as pd
from windpowerlib import density, power_output, wind_speed

from benchmarks.packages.calls import at

WIND = pd.Series(np.random.default_rng(0).weibull(2, 1000) * 6)
SPEEDS = np.arange(0.0, 26.0)
POWER = 2e6 / (1 + np.exp(9 - SPEEDS))


@at([100.0, 0.15])
def energy(site):
    at_hub = wind_speed.logarithmic_profile(WIND, 10, site[0], site[1])
    return power_output.power_curve(at_hub, SPEEDS, POWER).sum()


@at([82.0, 1.2])
def rotor(p):
    coefficients = 0.45 * np.exp(-((SPEEDS - 9) ** 2) / 40)
    return power_output.power_coefficient_curve(WIND, SPEEDS, coefficients, p[0], p[1]).mean()


@at([100.0, 283.0])
def air_density(p):
    return np.mean(density.barometric(101325 - 50 * WIND.to_numpy(), 0, p[0], p[1]))

"""Photovoltaics."""

import numpy as np
import pandas as pd
from pvlib import irradiance, pvsystem, solarposition, temperature

from benchmarks.packages.calls import at

TIMES = pd.date_range("2024-06-01", periods=24 * 14, freq="h", tz="UTC")
SUN = solarposition.get_solarposition(TIMES, 48.1, 11.6)
DAY = np.maximum(np.cos(np.radians(SUN["zenith"])), 0)
LIGHT = np.linspace(100, 1000, 200)


@at([30, 170])
def tilted_plane(angles):
    found = irradiance.get_total_irradiance(
        angles[0], angles[1], SUN["zenith"], SUN["azimuth"], 800 * DAY, 900 * DAY, 120 * DAY
    )
    return found["poa_global"].sum()


@at([-3.47, -0.0594, 3, -0.004])
def module_power(p):
    cell = temperature.sapm_cell(LIGHT, 25.0, 2.0, p[0], p[1], p[2])
    return np.sum(pvsystem.pvwatts_dc(LIGHT, cell, 250.0, p[3]))


@at([5.1, 8e-10, 0.3, 380, 1.8])
def diode_current(p):
    voltage = np.linspace(0, 38, 100)
    return np.sum(voltage * pvsystem.i_from_v(voltage, p[0], p[1], p[2], p[3], p[4]))

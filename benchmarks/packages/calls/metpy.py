"""Meteorology, with units."""

import numpy as np
from metpy import calc
from metpy.units import units

from benchmarks.packages.calls import at

PRESSURE = np.linspace(1000, 300, 30) * units.hPa
TEMPERATURE = np.linspace(25, -35, 30)


@at(TEMPERATURE)
def potential_temperature(celsius):
    return np.sum(calc.potential_temperature(PRESSURE, celsius * units.degC).m_as("K"))


@at(np.linspace(0.3, 0.9, 30))
def dew_point(humidity):
    found = calc.dewpoint_from_relative_humidity(TEMPERATURE * units.degC, humidity)
    return np.sum(found.m_as("degC"))


@at(np.random.default_rng(0).normal(size=(2, 30, 40)))
def vorticity(wind):
    u, v = wind * units("m/s")
    return np.sum(calc.vorticity(u, v, dx=1e4 * units.m, dy=1e4 * units.m).m ** 2)

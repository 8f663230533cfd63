"""Positions on the Earth and in the sky."""

import numpy as np
from skyfield import api, keplerlib

from benchmarks.packages.calls import at

SCALE = api.load.timescale(builtin=True)
TIMES = SCALE.utc(2024, 3, 1, np.arange(24))


@at([48.1, 11.6, 520.0])
def site_position(site):
    return np.sum(api.wgs84.latlon(*site).at(TIMES).position.km[0] ** 2)


@at([1.0, 0.1, 0.05, -0.002, 0.016, 0.001])
def orbit(state):
    position, _ = keplerlib.propagate(state[:3], state[3:], 0.0, np.linspace(5, 200, 20), 2.959e-4)
    return np.sum(position[0])


@at([2460000.3])
def sidereal_time(date):
    return SCALE.tt_jd(2460000.0, date[0] / 2460000.0).gast

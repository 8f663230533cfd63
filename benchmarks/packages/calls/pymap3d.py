"""Geodetic coordinates."""

import numpy as np
import pymap3d
from pymap3d import vincenty

from benchmarks.packages.calls import at

LATITUDE, LONGITUDE = np.linspace(40, 44, 200), np.linspace(-84, -80, 200)


@at([42.3, -82.2, 200])
def look_angles(site):
    _, elevation, distance = pymap3d.geodetic2aer(LATITUDE, LONGITUDE, 1e4, *site)
    return np.sum(elevation) + np.sum(distance) * 1e-4


@at([660e3, -4700e3, 4247e3])
def to_geodetic(position):
    latitude, longitude, height = pymap3d.ecef2geodetic(*position)
    return latitude + longitude + height * 1e-3


@at([10, 20, 35, 70])
def geodesic(ends):
    return vincenty.vdist(*ends)[0]

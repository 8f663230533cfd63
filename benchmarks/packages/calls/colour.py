"""Colour science."""

import colour
import numpy as np

from benchmarks.packages.calls import at

PIXELS = np.random.default_rng(0).uniform(0.1, 0.9, (500, 3))


@at(np.eye(3) * 0.9 + 0.03)
def correction_matrix(matrix):
    wanted = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(PIXELS))
    found = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(PIXELS @ matrix))
    return np.mean(colour.delta_E(wanted, found))


@at([19.0, 20.0, 21.8])
def appearance(xyz):
    seen = colour.XYZ_to_CIECAM02(xyz, np.array([95.05, 100.0, 108.88]), 318.31, 20.0)
    return seen.J + seen.C


@at([5000.0])
def black_body(kelvin):
    return colour.XYZ_to_xy(colour.sd_to_XYZ(colour.sd_blackbody(kelvin[0])))[0]

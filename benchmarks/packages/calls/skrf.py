"""Microwave networks."""

import numpy as np
import skrf
from skrf import media, tlineFunctions

from benchmarks.packages.calls import at

BAND = skrf.Frequency(1, 3, 101, unit="GHz")
LINE = media.DefinedGammaZ0(BAND, z0=50, gamma=1j * BAND.w / 3e8)


@at([4.0, 1.2])
def matching(p):
    network = LINE.inductor(p[0] * 1e-9) ** LINE.shunt_capacitor(p[1] * 1e-12) ** LINE.load(0.4)
    return np.sum(network.s_mag**2)


@at([3.0, 4.4])
def microstrip(p):
    strip = media.MLine(BAND, w=p[0] * 1e-3, h=1.6e-3, t=35e-6, ep_r=p[1], tand=0.02, z0_port=50)
    return np.sum(strip.line(0.05, "m").s_db[:, 1, 0])


@at([70.0, 0.04])
def input_impedance(p):
    found = tlineFunctions.zl_2_zin(p[0], 100 + 20j, 1j * BAND.w / 3e8 * p[1])
    return np.sum(np.abs(found - 50) ** 2)

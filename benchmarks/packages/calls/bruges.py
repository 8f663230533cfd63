"""Seismic reflection and rock physics."""

import bruges
import numpy as np

from benchmarks.packages.calls import at


@at([2400, 1200, 2300, 2900, 1600, 2450])
def zoeppritz(rocks):
    return np.sum(np.abs(bruges.reflection.zoeppritz_rpp(*rocks, np.arange(0.0, 40.0))) ** 2)


@at(np.random.default_rng(0).uniform(4e6, 7e6, 300))
def synthetic_trace(impedance):
    wavelet, _ = bruges.filters.ricker(0.128, 0.002, 25)
    reflectivity = np.diff(impedance) / (impedance[1:] + impedance[:-1])
    return np.sum(bruges.filters.convolve(reflectivity, wavelet) ** 2)


@at(np.random.default_rng(0).uniform(2200, 3000, 500))
def backus_average(vp):
    return np.sum(bruges.rockphysics.backus(vp, vp / 1.9, 310 * vp**0.25, 10, 0.5)[0])

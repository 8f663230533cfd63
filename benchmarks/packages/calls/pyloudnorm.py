"""Loudness of audio."""

import numpy as np
import pyloudnorm

from benchmarks.packages.calls import at

RATE = 8000
TRACKS = np.random.default_rng(0).normal(0, 0.1, (3 * RATE, 3))
METER = pyloudnorm.Meter(RATE)


@at([0.5, 0.8, 0.3])
def mix(gains):
    return METER.integrated_loudness(TRACKS @ gains)


@at([4.0, 0.7, 900.0])
def equaliser(p):
    shelf = pyloudnorm.IIRfilter(p[0], p[1], p[2], RATE, "high_shelf")
    return np.mean(shelf.apply_filter(TRACKS[:, 0]) ** 2)


@at([0.5, 0.8, 0.3])
def normalised(gains):
    return np.std(pyloudnorm.normalize.peak(TRACKS @ gains, -1.0))

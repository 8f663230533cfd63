"""Propagation of coherent light."""

import LightPipes as lp
import numpy as np

from benchmarks.packages.calls import at


def beam():
    return lp.CircAperture(lp.Begin(0.01, 1e-6, 64), 0.003)


@at([2.0, 1.7])
def focus(p):
    return lp.Intensity(lp.Forvard(lp.Lens(beam(), p[0]), p[1]))[32, 32]


@at([0.002, 0.5])
def gaussian_aperture(p):
    return lp.Power(lp.Forvard(lp.GaussAperture(beam(), p[0]), p[1]))


@at(np.random.default_rng(0).normal(size=(64, 64)))
def phase_mask(phase):
    return np.sum(lp.Intensity(lp.Forvard(lp.MultPhase(beam(), phase), 0.8))[28:36, 28:36])

"""Earthquake ground motion."""

import eqsig
import numpy as np

from benchmarks.packages.calls import at

SHAKING = np.random.default_rng(0).normal(size=500) * np.hanning(502)[1:-1]


@at(SHAKING)
def intensity(acceleration):
    return eqsig.im.calc_arias_intensity(eqsig.AccSignal(acceleration, 0.01))[-1]


@at([0.2, 0.5, 1.0])
def spectrum(periods):
    return np.sum(eqsig.sdof.pseudo_response_spectra(SHAKING, 0.01, periods, 0.05)[2])


@at(SHAKING)
def peak_velocity(acceleration):
    return eqsig.AccSignal(acceleration, 0.01).pgv

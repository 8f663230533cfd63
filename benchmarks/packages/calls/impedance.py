"""Electrochemical impedance spectra."""

import numpy as np
from impedance.models import circuits

from benchmarks.packages.calls import at

FREQUENCIES = np.geomspace(1e-2, 1e4, 60)


def misfit(circuit):
    return np.sum(np.abs(circuit.predict(FREQUENCIES, use_initial=True) - (0.03 - 0.01j)) ** 2)


@at([0.01, 0.02, 1.5])
def custom(p):
    return misfit(circuits.CustomCircuit("R0-p(R1,C1)", initial_guess=list(p)))


@at([0.01, 0.005, 0.01, 200, 0.1])
def randles(p):
    return misfit(circuits.Randles(initial_guess=list(p)))


@at([0.02, 0.8, 0.05, 30])
def elements(p):
    parts = circuits.elements
    z = parts.s([parts.CPE([p[0], p[1]], FREQUENCIES), parts.Ws([p[2], p[3]], FREQUENCIES)])
    return np.sum(np.log(np.abs(z)))

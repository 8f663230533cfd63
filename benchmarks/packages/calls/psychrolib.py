"""Moist air."""

import numpy as np
import psychrolib

from benchmarks.packages.calls import at

psychrolib.SetUnitSystem(psychrolib.SI)


@at(np.linspace(5, 35, 48))
def enthalpy(temperatures):
    return sum(
        psychrolib.GetMoistAirEnthalpy(t, psychrolib.GetHumRatioFromRelHum(t, 0.6, 101325))
        for t in temperatures
    )


@at([25.0, 0.6])
def dew_point(air):
    return psychrolib.GetTDewPointFromRelHum(air[0], air[1])


@at([30.0, 21.0, 95000.0])
def from_wet_bulb(air):
    return psychrolib.CalcPsychrometricsFromTWetBulb(*air)[5]

"""Water in soils."""

import numpy as np
import pedon

from benchmarks.packages.calls import at

SUCTION = np.geomspace(1, 1e4, 100)


@at([100.0, 0.05, 0.42, 0.03, 1.8])
def retention(p):
    soil = pedon.Genuchten(k_s=p[0], theta_r=p[1], theta_s=p[2], alpha=p[3], n=p[4])
    return np.sum(soil.theta(SUCTION)) + np.sum(np.log(soil.k(SUCTION)))


@at([100.0, 0.05, 0.42, 15.0, 0.6])
def brooks_corey(p):
    soil = pedon.Brooks(k_s=p[0], theta_r=p[1], theta_s=p[2], h_b=p[3], l=p[4])
    return np.sum(soil.theta(SUCTION))


@at([100.0, 0.42, 50.0, 2.0, 1.1])
def fredlund(p):
    return np.sum(pedon.Fredlund(k_s=p[0], theta_s=p[1], a=p[2], n=p[3], m=p[4]).theta(SUCTION))

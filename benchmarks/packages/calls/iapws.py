"""Properties of water and steam."""

import iapws

from benchmarks.packages.calls import at


@at([8.0, 750.0, 0.01])
def turbine(p):
    inlet = iapws.IAPWS97(P=p[0], T=p[1])
    return inlet.h - iapws.IAPWS97(P=p[2], s=inlet.s).h


@at([320.0, 995.0])
def scientific(state):
    return iapws.IAPWS95(T=state[0], rho=state[1]).cp


@at([290.0, 0.5, 0.035])
def sea_water(state):
    return iapws.SeaWater(T=state[0], P=state[1], S=state[2], fast=True).rho

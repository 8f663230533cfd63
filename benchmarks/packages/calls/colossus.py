"""Cosmology and dark matter haloes."""

import numpy as np
from colossus.cosmology import cosmology
from colossus.halo import concentration, profile_nfw

from benchmarks.packages.calls import at

RADII = np.geomspace(10, 2000, 50)


def planck():
    cosmology.setCosmology("planck18", persistence="")


@at([68.0, 0.31])
def expansion(p):
    model = cosmology.Cosmology(
        name="trial", flat=True, H0=p[0], Om0=p[1], Ob0=0.049, sigma8=0.81, ns=0.95, persistence=""
    )
    return np.sum(model.Hz(np.linspace(0.1, 2, 30)))


@at([14.5, 5.0])
def surface_density(p):
    planck()
    halo = profile_nfw.NFWProfile(M=10 ** p[0], c=p[1], z=0.3, mdef="200c")
    return np.sum(np.log(halo.surfaceDensity(RADII)))


@at(np.linspace(12, 14.5, 20))
def concentrations(log_mass):
    planck()
    return np.sum(concentration.concentration(10**log_mass, "200c", 0.5, model="dutton14"))

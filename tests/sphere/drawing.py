"""Noisy poles about a known path."""

import numpy as np
from scipy.stats import vonmises_fisher

from undertow.sphere.geometry import to_lat_lon


def scattered(directions, a95, seed=0):
    """The latitudes and longitudes of one draw about each direction."""
    rng, kappa = np.random.default_rng(seed), (140 / a95) ** 2
    return to_lat_lon(np.vstack([vonmises_fisher(mean, kappa).rvs(1, rng) for mean in directions]))

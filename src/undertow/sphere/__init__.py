"""Smooth paths through dated directions on the sphere, after Sapienza et al. (2025)."""

from undertow.sphere.checks import InputError
from undertow.sphere.fitting import fit
from undertow.sphere.penalties import Penalty
from undertow.sphere.regressors import Network, Spline
from undertow.sphere.result import Fit, load

__all__ = ["Fit", "InputError", "Network", "Penalty", "Spline", "fit", "load"]

"""SciPy's optimisers, with exact derivatives and structured parameters."""

from undertow.optimize.fitting import curve_fit, least_squares
from undertow.optimize.minimization import minimize

__all__ = ["curve_fit", "least_squares", "minimize"]

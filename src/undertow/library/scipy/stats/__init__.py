"""`scipy.stats`. A family's own formulas are captured from its source."""

from undertow.library.scipy.stats import branches, kernels, methods, multivariate, shapes  # noqa: F401

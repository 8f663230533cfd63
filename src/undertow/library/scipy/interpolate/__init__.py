"""`scipy.interpolate`. The objects are SciPy's own, holding traced arrays where they must."""

from undertow.library.scipy.interpolate import bsplines, piecewise, surfaces, tables  # noqa: F401

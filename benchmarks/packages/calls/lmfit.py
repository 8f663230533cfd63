"""Models of spectra."""

import lmfit
import numpy as np

from benchmarks.packages.calls import at

X = np.linspace(0, 10, 400)
Y = np.exp(-((X - 4) ** 2)) + 0.1 * X
PEAK = lmfit.models.PseudoVoigtModel() + lmfit.models.LinearModel()


@at([2.0, 4.2, 0.8, 0.4])
def line_shape(p):
    return np.sum((lmfit.lineshapes.pearson7(X, p[0], p[1], p[2], 1 + p[3]) - Y) ** 2)


@at([2.0, 4.2, 0.8, 0.4, 0.1])
def composite(p):
    found = PEAK.eval(
        x=X, amplitude=p[0], center=p[1], sigma=p[2], fraction=p[3], slope=p[4], intercept=0.0
    )
    return np.sum((found - Y) ** 2)


@at([2.0, 4.2, 0.8])
def parameters(p):
    model = lmfit.models.GaussianModel()
    values = model.make_params(amplitude=p[0], center=p[1], sigma=p[2])
    return np.sum((model.eval(values, x=X) - Y) ** 2)

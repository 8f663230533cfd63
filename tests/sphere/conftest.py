from dataclasses import replace

import numpy as np
import pytest

from examples.fit_sphere_path import noisy_poles
from undertow import sphere
from undertow.sphere.geometry import to_vectors
from undertow.sphere.model import Parameters
from undertow.sphere.poles import make_poles
from undertow.sphere.result import CrossValidation
from undertow.sphere.settings import Settings, completed
from undertow.sphere.training import Stage


@pytest.fixture
def poles():
    return make_poles(**dict(zip(("age", "lat", "lon", "a95"), noisy_poles())))


@pytest.fixture
def untrained(poles):
    """A Fit with every part filled in, made without the cost of training."""
    settings = completed(Settings(penalties=[sphere.Penalty(weight=2.0)]), poles)
    rng, start = np.random.default_rng(0), to_vectors([-80.0], [10.0])
    draws = [Parameters(settings.regressor.initial(rng), start) for _ in range(4)]
    fit = sphere.Fit(poles, settings, draws[0], 0.5, (0.4, 0.1), resampled=tuple(draws[1:]))
    validation = CrossValidation(np.array([0.2, 2.0, 20.0]), rng.uniform(1, 2, (5, 3)))
    return replace(fit, history=(Stage("Adam", np.array([1, 0.5])),), cross_validation=validation)

from dataclasses import replace

import numpy as np
import pytest

from examples.fit_sphere_path import noisy_poles
from undertow import sphere
from undertow.sphere.fitted import CrossValidation
from undertow.sphere.poles import make_poles


@pytest.fixture
def poles():
    return make_poles(**dict(zip(("age", "lat", "lon", "a95"), noisy_poles())))


@pytest.fixture(scope="session")
def fitted():
    """A Fit with every part filled in: poles with bounds of age, a gap, and two antipodes."""
    age, lat, lon, a95 = (column[::7] for column in noisy_poles())
    kept = (age < 90) | (age > 135)
    age, lat, lon, a95 = age[kept], lat[kept], lon[kept], a95[kept]
    lat[[3, 9]], lon[[3, 9]] = -lat[[3, 9]], lon[[3, 9]] - 180
    options = {"age_low": age - 2, "age_high": age + 2, "penalties": sphere.Penalty(weight=30.0)}
    with pytest.warns(UserWarning, match="mixed polarity. 2 of"):
        fit = sphere.fit(age, lat, lon, a95, **options, jobs=1)
    scores = np.random.default_rng(0).uniform(1, 2, (5, 3))
    return replace(fit, cross_validation=CrossValidation(np.array([0.2, 2.0, 20.0]), scores))

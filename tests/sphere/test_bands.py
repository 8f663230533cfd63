"""The posterior, and the bands and columns that come from it."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from scipy.stats import multivariate_normal

from benchmarks import sphere_coverage, sphere_tables
from tests.sphere.drawing import scattered
from undertow import sphere
from undertow.sphere.geometry import angle_between, to_vectors
from undertow.sphere.poles import make_poles
from undertow.sphere.posterior import infer
from undertow.sphere.rolling import Rolling
from undertow.sphere.sampler import Evidence


def test_a_small_circle_unrolls_to_a_circle():
    points = to_vectors(np.full(400, 50.0), np.linspace(0, 300, 400))
    rolling = Rolling(points)
    x, y = rolling.trace.T
    a, b, _ = np.linalg.lstsq(np.column_stack([x, y, 0 * x + 1]), x**2 + y**2)[0] / 2
    assert_allclose(np.hypot(x - a, y - b), 1 / np.tan(np.radians(50)), rtol=1e-4)
    others = Rotation.from_rotvec([0.3, -1.2, 0.5]).apply(points)
    assert_allclose(rolling.rolled_up(rolling.flattened(others, slice(None))), others, atol=1e-9)


def test_evidence_is_that_of_a_linear_model():
    rng = np.random.default_rng(0)
    basis, flat, factor = (rng.normal(size=shape) for shape in ((9, 4), (9, 2), (4, 3)))
    data = Evidence(basis.T @ basis, basis.T @ flat)
    covariance = np.eye(9) + basis @ factor @ factor.T @ basis.T
    control, rest = rng.normal(size=(4, 2)), data.less(factor)
    with_it, without = multivariate_normal(cov=covariance).logpdf(
        [(flat - basis @ control).T, flat.T]
    )
    gain = np.sum(control * (rest.pull - rest.precision @ control / 2))
    assert_allclose(gain, np.sum(with_it - without))

    draws = np.array([data.draw(factor, rng)[:, 0] for _ in range(2000)])
    prior = factor @ factor.T
    gain = prior @ basis.T @ np.linalg.inv(covariance)
    assert_allclose(draws.mean(axis=0), gain @ flat[:, 0], atol=0.03)
    assert_allclose(np.cov(draws.T), prior - gain @ basis @ prior, atol=0.02)


def track(ages):
    return to_vectors(ages - 50, 0 * ages)


@pytest.mark.parametrize("flaw", ["scatter", "ages"])
def test_errors_are_put_down_to_their_cause(flaw):
    ages, rng = np.repeat(np.linspace(0, 100, 30), 4), np.random.default_rng(1)
    if flaw == "scatter":
        (lat, lon), bounds = scattered(track(ages), 12), {}
    else:
        lat, lon = scattered(track(ages + rng.uniform(-10, 10, 120)), 3)
        bounds = {"age_low": ages - 10, "age_high": ages + 10}
    posterior = infer(make_poles(age=ages, lat=lat, lon=lon, a95=3, **bounds), (0, 100), None, rng)
    a95 = 140 / np.sqrt(np.median(posterior.corrected.kappa))
    assert_allclose(a95, 12 if flaw == "scatter" else 3, rtol=0.2)
    if flaw == "ages":  # which blur the path along its length only
        _, across, along = posterior.draws.directions(np.array([50.0]))[:, 0].std(axis=0)
        assert along > 2 * across


def test_the_band_widens_in_a_gap(fitted):
    table = fitted.table
    assert table["radius95"][table["in_gap"]].max() > 1.5 * np.median(table["radius95"][:500])


def test_the_bands_hold_95_in_100_of_the_ensemble(fitted):
    fit = replace(fitted, settings=replace(fitted.settings, resamples=1000))
    ages = np.array([20.0, 70, 110])
    table, paths = fit.tabulate(ages, site=(10, 20)), fit.ensemble
    directions = np.array([path.directions(ages) for path in paths])
    inside = angle_between(directions, fit.directions(ages)) < table["radius95"]
    assert_allclose(inside.mean(axis=0), 0.95, atol=0.002)
    lat = np.degrees(np.arcsin(directions[..., 2]))
    assert_allclose(np.mean((table["lat_low"] < lat) & (lat < table["lat_high"])), 0.95, atol=0.01)
    own = [path.tabulate(ages, site=(10, 20)) for path in paths[:60]]
    for name in "path_speed", "rate", "lon", "palaeolat", "declination":
        values = np.array([each[name] for each in own])
        low, high = table[f"{name}_low"], table[f"{name}_high"]
        assert np.mean((low <= values) & (values <= high)) > 0.88, name
        assert np.all(high - low < 8 * values.std(axis=0)), name
    slope = (paths[0].directions(ages + 1e-4) - paths[0].directions(ages - 1e-4)) / 2e-4
    turning = np.cross(np.radians(paths[0].angular_velocity(ages)), directions[0])
    assert_allclose(turning, slope, atol=1e-8)


@pytest.mark.parametrize(("pole", "sign"), [(None, -1), ("south", -1), ("north", 1)])
def test_a_site_by_spherical_trigonometry(fitted, pole, sign):
    table = fitted.tabulate([5, 60, 150], site=(-26, 28), pole=pole)
    site, lat = np.radians(-26), sign * np.radians(table["lat"])
    apart = np.radians(table["lon"] + (180 if sign < 0 else 0) - 28)
    sine = np.sin(site) * np.sin(lat) + np.cos(site) * np.cos(lat) * np.cos(apart)
    assert_allclose(table["palaeolat"], np.degrees(np.arcsin(sine)))
    east, north = np.sin(apart) * np.cos(lat) * np.cos(site), np.sin(lat) - np.sin(site) * sine
    assert_allclose(table["declination"], np.degrees(np.arctan2(east, north)) % 360)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"regressor": sphere.Network(), "starts": 1}])
def test_a_long_gap_is_crossed_the_short_way(options):
    # The poles wander on both sides, and head away from each other at the edges of the gap.
    def truth(ages):
        lat = np.interp(ages, [0, 30, 60, 100, 330, 370, 400, 430], [0, 25, -5, 20, 20, -5, 20, 0])
        return to_vectors(lat, np.interp(ages, [0, 50, 100, 330, 380, 430], [5, 15, 0, 43, 30, 45]))

    ages = np.append(np.linspace(0, 100, 40), np.linspace(330, 430, 40))
    fit = sphere.fit(ages, *scattered(truth(ages), 6), 6, **options, jobs=1)
    across = fit.directions(np.linspace(100, 330, 200))
    assert angle_between(across[1:], across[:-1]).sum() < 1.8 * angle_between(*across[[0, -1]])


@pytest.mark.slow
def test_the_bands_cover_known_paths():
    scores = [sphere_coverage.measure(sphere_tables.table(k)) for k in range(100, 120)]
    path, speed, ratio, _ = np.transpose(scores)
    assert 0.88 < path.mean() < 0.99
    assert 0.88 < speed.mean() < 0.99
    assert np.median(ratio) < 4

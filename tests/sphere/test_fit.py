from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from examples import fit_sphere_path as example
from tests.sphere.drawing import scattered
from tests.test_docs import ROOT, blocks, run
from undertow import sphere
from undertow.sphere import InputError, Penalty, defaults
from undertow.sphere.doubts import doubts
from undertow.sphere.fitting import _held_out_losses
from undertow.sphere.geometry import angle_between, to_lat_lon, to_vectors
from undertow.sphere.training import Training

BRIEF = {"lbfgs_steps": 200, "refit_steps": 100, "jobs": 1}
FEW = [column[::6] for column in example.noisy_poles()]


@pytest.mark.parametrize(
    "regressor", [None, pytest.param(sphere.Network(), marks=pytest.mark.slow)]
)
def test_two_rotations_are_recovered(regressor):
    penalty = Penalty(power=1.0, weight=0.014)
    fit = sphere.fit(*example.noisy_poles(), penalties=penalty, regressor=regressor, jobs=1)
    error, change = example.score(fit)
    assert error < 1
    assert abs(change - example.CHANGE) < 5
    assert_allclose(fit.angular_velocity([30, 100]), [example.YOUNG, example.OLD], atol=0.2)
    assert_allclose(sum(fit.terms), fit.loss, rtol=1e-5)
    missed = angle_between(fit.directions(), example.true_path(fit.ages))
    assert np.mean(missed < fit.table["radius95"]) > 0.88
    assert np.median(fit.table["radius95"]) < 2


def test_the_shipped_table_holds_the_example_s_poles():
    table = np.loadtxt(ROOT / "examples/two_rotations.csv", delimiter=",", skiprows=1)
    assert_allclose(table.T, example.noisy_poles(), atol=0.011)


def test_cross_validation_rejects_both_extremes():
    options = BRIEF | {"grid": [1e-4, 10.0, 1e6], "folds": 3, "refit_steps": 300, "resamples": 0}
    fit = sphere.fit(*FEW, **options)
    assert "radius95" not in fit.table
    assert fit.cross_validation.scores.shape == (3, 3)
    assert fit.settings.penalties[0].weight == 10


def test_training_never_sees_held_out_poles(fitted):
    poles, guess = fitted.poles, fitted.draws[:1]
    open_weight = [replace(fitted.settings.penalties[0], weight=None)]
    settings = replace(fitted.settings, penalties=open_weight, grid=[10.0], refit_steps=20)
    held_out = np.arange(len(poles.age)) % 3 == 0
    moved = replace(poles, lat=np.where(held_out, 45.0, poles.lat))
    brief = replace(settings.with_weight(10.0), lbfgs_steps=20)
    runs = [Training(brief, p, ~held_out, np.random.default_rng(0)) for p in (poles, moved)]
    np.testing.assert_equal(*(run.from_guess(guess).parameters for run in runs))
    near, far = (
        _held_out_losses(settings, p, held_out, guess, runs[0].rng) for p in (poles, moved)
    )
    assert far[0] > 10 * near[0]


@pytest.mark.slow
def test_the_seed_decides_the_result_and_hardly_matters():
    one, same, other = (sphere.fit(*FEW, seed=seed, jobs=1).table for seed in (1, 1, 2))
    np.testing.assert_equal(one, same)
    apart = angle_between(*(to_vectors(each["lat"], each["lon"]) for each in (one, other)))
    assert np.all(apart < one["radius95"] / 3)
    assert not np.array_equal(one["radius95"], other["radius95"])
    assert_allclose(one["radius95"], other["radius95"], rtol=0.3)
    for name in "path_speed", "rate":
        assert np.all((one[f"{name}_low"] <= other[name]) & (other[name] <= one[f"{name}_high"]))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("segments", [None, 8])
def test_a_path_that_circles_the_globe_eleven_times(segments):
    def truth(ages):
        return Rotation.from_rotvec(np.outer(ages, [40, 0, 0]), degrees=True).apply([0, 0, -1])

    ages = np.linspace(0, 100, 300)
    options = {"penalties": Penalty(weight=1.0), "segments": segments, "jobs": 1}
    fit = sphere.fit(ages, *scattered(truth(ages), 10), 10, **options)
    assert angle_between(fit.directions(ages), truth(ages)).mean() < 2


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_no_default_holds_back_a_sudden_dash():
    def truth(ages):
        return to_vectors(np.interp(ages, [0, 400, 420, 1000], [0, 5, 65, 70]), 0 * ages)

    ages = np.append(np.linspace(0, 1000, 30), np.linspace(395, 425, 40))
    fit = sphere.fit(ages, *scattered(truth(ages), 4), 4, jobs=1)
    assert_allclose(fit.tabulate([410])["path_speed"], 3, rtol=0.15)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_corners_between_the_default_nodes_are_mended(monkeypatch):
    options = {"regressor": sphere.Network(), "penalties": Penalty(weight=10.0), "starts": 1}
    wanted = sphere.fit(*FEW, **options, jobs=1)
    monkeypatch.setattr(defaults, "with_nodes", lambda penalty, *_: replace(penalty, nodes=4))
    fit = sphere.fit(*FEW, **options, jobs=1)
    assert fit.settings.penalties[0].nodes > 4
    assert_allclose(fit.loss, wanted.loss, rtol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("a95", [5, None])
def test_three_poles_are_enough(a95):
    fit = sphere.fit([10, 20, 40], [80, 70, 52], [0, 3, 1], a95, jobs=1)
    assert angle_between(fit.directions(fit.poles.age), fit.poles.vectors).max() < 3
    assert fit.table["radius95"].min() > 4


@dataclass(frozen=True)
class Constant:
    def initial(self, rng):
        return {"axis": rng.normal(0, 0.1, 3)}

    def __call__(self, parameters, s, xp=np):
        return parameters["axis"] + 0 * s[:, None]


def test_a_regressor_of_one_s_own_with_a_pinned_start(tmp_path):
    ages = np.linspace(5, 60, 12)
    options = {"regressor": Constant(), "penalties": [], "span": (0, 60), "start": (-90, 0)}
    fit = sphere.fit(ages, *to_lat_lon(example.true_path(ages)), **options, **BRIEF)
    assert_allclose(fit.angular_velocity(10), example.YOUNG, atol=1e-3)
    assert_allclose(fit.directions(0), example.START, atol=1e-12)
    assert fit.table["radius95"][0] < 0.01
    (tmp_path / "fit.json").write_text(sphere.storage.to_json(fit))
    np.testing.assert_equal(sphere.load(tmp_path, regressor=Constant()).parameters, fit.parameters)
    with pytest.raises(InputError, match="regressor of your own"):
        sphere.load(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "penalties",
    [
        [Penalty(weight=10.0, sampling="random", derivative="analytic"), Penalty(0, 2.0, 1e-3)],
        [Penalty(weight=10.0, sampling="random-count", across_path=True)],
    ],
)
def test_splines_with_other_penalties(penalties):
    options = {
        "regressor": sphere.Spline(),
        "pretrain_steps": 50,
        "adam_steps": 100,
        "resamples": 0,
    }
    fit = sphere.fit(*example.noisy_poles(), penalties=penalties, **options, **BRIEF)
    assert example.score(fit)[0] < 2
    assert [stage.name for stage in fit.history] == ["Pretraining", "Adam", "L-BFGS"]


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_example_and_the_manual(tmp_path, monkeypatch):
    error, change = example.main(tmp_path / "example")
    assert error < 2
    assert abs(change - example.CHANGE) < 5
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names = run("\n".join(blocks("docs/sphere.md", "python")), tmp_path)
    assert example.score(names["again"])[0] < 2


def test_doubts_are_raised(fitted):
    fit = replace(
        fitted,
        settings=replace(fitted.settings, regressor=lambda theta, s, xp: np.tile(2.0, (len(s), 3))),
        cross_validation=fitted.cross_validation._replace(scores=np.array([[1.0, 2.0, 3.0]])),
    )
    assert not list(doubts(replace(fitted, cross_validation=None), False))
    found = " ".join(doubts(fit, True))
    for sign in "maximum speed", "smallest weight", "more nodes", "polarity":
        assert sign in found


@pytest.mark.slow
def test_a_network_is_held_back_below_the_maximum_speed():
    age = np.linspace(0, 100, 40)  # one degree for each unit of age, about the z axis
    options = {"penalties": Penalty(weight=1.0), "max_speed": 1.2}
    with pytest.warns(UserWarning, match="held back by the maximum speed"):
        sphere.fit(age, 0 * age, age, regressor=sphere.Network(), **options, **BRIEF)


GOOD = {"age": [1, 2, 3, 4, 5], "lat": [0, 1, 2, 3, 4], "lon": [0] * 5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lat": [0, 1, 91, 3, np.nan]}, r"lat\[2\] is 91.*\n  lat\[4\] is nan"),
        ({"lat": [0, 1]}, r"lat has shape \(2,\), and there are 5 ages"),
        ({"lon": list("abcde")}, "lon is not numeric"),
        ({"a95": 0}, r"a95\[0\] is 0"),
        ({"a95": 5, "kappa": 5}, "Both a95 and kappa"),
        ({"age": [1, 1, 1, 2, 2]}, "at least 3 different ages"),
        ({"span": (2, 9)}, "the ages run from 1 to 5"),
        ({"folds": 6}, "6 folds needs as many poles"),
        ({"age_low": [0] * 5}, "Only one of age_low and age_high"),
        ({"age_low": [0] * 5, "age_high": [4] * 5}, r"age\[4\] is 5, outside its bounds 0 to 4"),
        ({"polarity": "mixed"}, "use one of auto, keep"),
        ({"resamples": 10**6}, "from 0 to 1,000"),
        ({"max_speed": 1e6}, "more than 200 times"),
        ({"max_speed": np.nan}, "maximum speed is nan"),
        ({"method": "RK4"}, "use one of Tsit5"),
        ({"adjoint": "best"}, "use one of auto"),
        ({"penalties": [Penalty(), Penalty(0)]}, "several penalties have none"),
        (
            {"penalties": Penalty(derivative="analytic"), "regressor": Constant()},
            "no analytic derivative",
        ),
        ({"penalties": Penalty(weight=1), "grid": [1]}, "either the weight or the grid"),
        ({"penalties": Penalty(nodes=[0, 3])}, "A node's age is 0"),
        ({"logarithmic": True}, "cannot be cross-validated"),
        ({"seed": -1}, "seed is -1"),
        ({"jobs": 0}, "jobs is 0"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        sphere.fit(**GOOD | options)


def test_the_path_is_not_extrapolated(fitted):
    with pytest.raises(InputError, match="161 is outside the fitted span, 0 to 15"):
        fitted.lat_lon([10, 161])

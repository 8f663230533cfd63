import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.sphere.drawing import scattered
from undertow.sphere.geometry import to_lat_lon, to_vectors
from undertow.sphere.polarity import of_one_polarity
from undertow.sphere.poles import make_poles

AGES = np.linspace(0, 300, 100)
# A path that ends opposite its start, so that no one hemisphere holds it.
VECTORS = to_vectors(*scattered(to_vectors(20 + 0 * AGES, 0.7 * AGES), 20))


def poles_at(ages, vectors):
    return make_poles(age=ages, **dict(zip(("lat", "lon"), to_lat_lon(vectors))))


@pytest.mark.parametrize(
    "inverted",
    [AGES == 0, AGES == 300, AGES > 200, AGES < 100, np.random.default_rng(0).random(100) < 0.4],
    ids=["first", "last", "old", "young", "random"],
)
def test_the_minority_is_inverted(inverted):
    with pytest.warns(UserWarning, match=f"mixed polarity. {inverted.sum()} of 100"):
        poles = of_one_polarity(poles_at(AGES, np.where(inverted[:, None], -1, 1) * VECTORS), None)
    assert_allclose(poles.vectors, VECTORS, atol=1e-9)
    assert poles.inverted.tolist() == inverted.tolist()


def test_a_pinned_start_decides():
    mixed = poles_at(AGES, np.where(AGES[:, None] < 30, 1, -1) * VECTORS)
    with pytest.warns(UserWarning, match="90 of 100"):
        assert_allclose(of_one_polarity(mixed, (20, 0)).vectors, VECTORS, atol=1e-9)


@pytest.mark.filterwarnings("error")
def test_one_polarity_is_left_alone_despite_a_stray_pole():
    assert of_one_polarity(poles_at(AGES, VECTORS), None).inverted is None
    ages = np.append(np.arange(10), np.arange(50, 60))
    lon = np.concatenate([np.zeros(10), [85], np.full(9, -10)])
    assert of_one_polarity(poles_at(ages, to_vectors(0 * lon, lon)), None).inverted is None


@pytest.mark.parametrize(("leap", "message"), [(110, "same polarity"), (150, "8 of 18")])
def test_a_leap_across_a_gap_is_reported(leap, message):
    ages = np.append(np.arange(10), np.arange(200, 208))
    with pytest.warns(UserWarning, match=message):
        poles = of_one_polarity(poles_at(ages, to_vectors(0 * ages, leap * (ages > 100))), None)
    assert_allclose(poles.lon[-1], leap if leap < 135 else leap - 180)


@pytest.mark.parametrize("count", [0, 6])
def test_a_sparse_path_that_moves_fast(count, recwarn):
    ages = np.arange(20.0)
    vectors = to_vectors(0 * ages, 55 * ages)
    poles = of_one_polarity(poles_at(ages, np.where(ages[:, None] < count, -1, 1) * vectors), None)
    assert_allclose(poles.vectors, vectors, atol=1e-9)
    assert len(recwarn) == bool(count)

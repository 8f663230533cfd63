"""Jets and Laplacians of the corpus, against differences of plain calls."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.corpus.judge import load
from tests.corpus.reference import reference
from tests.corpus.structures import compare, snapshot
from tests.corpus.test_corpus import PLAIN, TOPICS

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
WRITE_THROUGH_ALIASES = "same_array_twice_written", "overlapping_views_written"
INTEGER_COORDINATES = "unused_arguments", "namedtuple_argument"  # a sum would lack their terms
SETS_ATTRIBUTES = ("dataclass_mutated",)  # of an argument, which these operators leave to Python
STEPS = 1e-3 * np.arange(-3, 4)

CASES = [
    pytest.param(topic, name, backend, id=f"{topic}.{name}-{backend}")
    for topic, programs in PLAIN.items()
    for name, program in programs.items()
    if program.second_order
    for backend in ("native" if program.native and name not in SETS_ATTRIBUTES else "auto", "eager")
]


def by_differences(point, path):
    """Derivatives 0 to 3 of the polynomial through seven points of a path."""
    fit = np.polynomial.Polynomial.fit(STEPS, [point.value(path(t)) for t in STEPS], 6)
    return np.array([fit.deriv(k)(0) for k in range(4)])


def check(topic, name, ours, theirs):
    """The second call has other lengths, in many programs."""
    plain, program = PLAIN[topic][name], load(TOPICS[topic], "tested")[name]
    for call in range(2):
        point, _, _ = reference(plain, call, "second")
        expected, args = theirs(point), point.arguments(plain)
        scale = abs(plain.f(*args)) + np.max(abs(expected))
        after = snapshot(args=args, outside=plain.watch())
        args = point.arguments(program)
        assert_allclose(ours(program, point, args), expected, rtol=0, atol=1e-4 * scale + 1e-9)
        compare(snapshot(args=args, outside=program.watch()), after, 1e-9, "the effects")


@pytest.mark.parametrize(("topic", "name", "backend"), CASES)
def test_jet(topic, name, backend):
    def ours(program, point, args):
        terms = [point.spread(args, k * point.direction) for k in (1, -2, 3)]
        value, series = ut.jet(program.f, args, list(zip(*terms)), backend=backend)
        return [value, *series]

    def theirs(point):
        return by_differences(point, lambda t: (t - t * t + t**3 / 2) * point.direction)

    if name in WRITE_THROUGH_ALIASES:
        with pytest.raises(ut.UnsupportedError, match=r"another name|cannot be compiled"):
            check(topic, name, ours, theirs)
    else:
        check(topic, name, ours, theirs)


@pytest.mark.parametrize(
    ("topic", "name", "backend"), [x for x in CASES if not PLAIN[x.values[0]][x.values[1]].shared]
)
def test_laplacian(topic, name, backend):
    def ours(program, point, args):
        return ut.laplacian(program.f, program.argnums, backend=backend)(*args)

    def theirs(point):
        return sum(by_differences(point, lambda t: t * axis)[2] for axis in point.basis)

    if name in INTEGER_COORDINATES:
        with pytest.raises(TypeError, match="is an integer, which has no derivative"):
            check(topic, name, ours, theirs)
    else:
        check(topic, name, ours, theirs)

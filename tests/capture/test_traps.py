"""Each trap, called again and again with other lengths and integers."""

import inspect

import numpy as np
import pytest

from tests.capture.traps import control_flow, numbers, objects, references, streams, sweeps
from tests.support import check_or_raises, concretely, in_parts, without_source

TRAPS = {
    name: f
    for module in (control_flow, references, objects, numbers, streams, sweeps)
    for name, f in inspect.getmembers(module, inspect.isfunction)
    if f.__module__ == module.__name__
}
CALLS = [(6, 3), (6, 5), (8, 2), (7, 0), (6, 4)]  # the vector's length, and the integer

pytestmark = [
    pytest.mark.parametrize("name", TRAPS),
    pytest.mark.filterwarnings("ignore:undertow cannot find the source"),
]


def run(f, backend, modes):
    for seed, (length, n) in enumerate(CALLS):
        x = np.random.default_rng(seed).uniform(0.5, 1.5, length)
        check_or_raises(f, x, n, backend=backend, modes=modes)


def test_default_backend(name):
    run(TRAPS[name], "auto", ["reverse"])


@pytest.mark.slow
def test_eager_in_every_mode(name):
    run(TRAPS[name], "eager", ["reverse", "forward", "second"])


def test_concrete_capture(name):
    run(concretely(TRAPS[name]), "eager", ["reverse"])


def test_as_a_part(name):
    run(in_parts(TRAPS[name]), "eager", ["reverse"])


@pytest.mark.slow
def test_without_source(name):
    run(without_source(TRAPS[name]), "eager", ["reverse"])

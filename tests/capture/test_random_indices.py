"""Generated indices and shapes, against plain calls and finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.support import check, check_or_raises, concretely, numbers

WAYS = pytest.mark.parametrize(
    ("backend", "wrap"),
    [("auto", lambda f: f), ("eager", lambda f: f), ("eager", concretely)],
    ids=["compiled", "eager", "concrete"],
)
SHAPES = arrays.array_shapes(min_dims=1, max_dims=3, max_side=3)


def weighted(x):
    """A sum that tells every position from every other."""
    return np.sum(np.sin(x).ravel() * np.arange(1, np.size(x) + 1))


def indices(shape):
    """Basic indices, integer arrays, masks, and mixtures that may be out of range."""
    entry = st.one_of(
        st.integers(-3, 2),
        st.slices(3),
        st.none(),
        arrays.arrays(int, st.sampled_from([(2,), (2, 1)]), elements=st.integers(-2, 1)),
    )
    return st.one_of(
        arrays.basic_indices(shape, allow_newaxis=True),
        arrays.integer_array_indices(shape, result_shape=SHAPES),
        arrays.arrays(bool, st.sampled_from([shape, shape[:1]])),
        st.lists(entry, max_size=3).map(tuple),
    )


@WAYS
@settings(max_examples=25)
@given(data=st.data(), shape=SHAPES, update=st.sampled_from(["assign", "scale", "through"]))
def test_indexing(backend, wrap, data, shape, update):
    index = data.draw(indices(shape))

    def f(x):
        part = x[index]
        if update == "assign":
            x[index] = np.cos(part) * x.sum()
        elif update == "scale":
            x[index] *= x.mean()
        else:
            part *= part
        return weighted(x) + weighted(part)

    check_or_raises(wrap(f), numbers(*shape), backend=backend, modes=["reverse"])


@WAYS
@settings(max_examples=15)
@given(
    shapes=arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=3, max_side=3)
)
def test_broadcasting(backend, wrap, shapes):
    (left, right), result = shapes
    sizes = [int(np.prod(shape)) for shape in (left, right)]

    def f(x):
        a, b = x[: sizes[0]].reshape(left), x[len(x) - sizes[1] :].reshape(right)
        buffer = np.ones(result)
        buffer *= a
        buffer[...] = buffer / b + np.where(a > 1, a, b)
        return weighted(buffer)

    check(wrap(f), numbers(max(sizes) + 1), backend=backend, modes=["reverse"])

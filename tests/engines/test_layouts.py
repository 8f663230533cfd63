"""Arguments of every dtype and layout, through one gradient function."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import check, finite_gradient, numbers
from undertow.runtime import dispatch


def unaligned(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", float)])
    records["value"] = x
    return records["value"]


LAYOUTS = {  # each keeps the values
    "C": np.copy,
    "Fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": lambda x: x.repeat(2, axis=1)[:, ::2],
    "block": lambda x: np.pad(x, 1)[1:-1, 1:-1],
}


def sweep(m):
    for i in range(1, len(m)):
        m[i] *= np.sin(m[i - 1])
    return np.sum((m @ m.T) ** 2) + m.ravel()[1] * m.reshape(2, -1)[1, 1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(layout, backend):
    plain, given = numbers(3, 4), LAYOUTS[layout](numbers(3, 4))
    expected = finite_gradient(sweep, [plain])
    value, gradient = ut.value_and_grad(sweep, backend=backend)(given)
    assert value == pytest.approx(sweep(plain))
    assert_allclose(gradient, expected, rtol=1e-6)
    assert_allclose(given, plain)


@pytest.mark.parametrize("layout", [unaligned, lambda x: x.astype(x.dtype.newbyteorder())])
def test_memory_that_machine_code_cannot_read_is_right_or_refused(layout):
    with contextlib.suppress(ut.UnsupportedError):
        gradient = ut.grad(sweep)(layout(numbers(3, 4)))
        assert_allclose(gradient, finite_gradient(sweep, [numbers(3, 4)]), rtol=1e-6)


def test_a_contiguous_array_that_is_not_aligned_never_reaches_machine_code():
    def total(x):
        return np.sum(x * x)

    x = numbers(40)
    askew = np.frombuffer(bytearray(b"\0" + x.tobytes()), offset=1)
    gradient = ut.grad(total, backend="native")
    assert_allclose(gradient(x), 2 * x)
    with pytest.raises(ut.UnsupportedError):
        gradient(askew)


def test_a_broadcast_argument_has_a_gradient_for_each_element(way):
    x, weights = np.broadcast_to(numbers(3), (2, 3)), numbers(2, 3)
    assert_allclose(way(ut.grad, lambda x: np.sum(weights * x**2))(x), 2 * weights * x)


def test_writing_to_a_read_only_argument_raises(way):
    x = numbers(3, 4)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        way(ut.grad, sweep)(x)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_promotion_follows_numpy(precision, dtype, backend):
    def f(x, weights):
        return np.sum(0.5 * x**2 * weights) + x[0] * weights[1]

    x, weights = numbers(4).astype(precision), np.array([3, -2, 0, 100]).astype(dtype)
    value, gradient = ut.value_and_grad(f, backend=backend)(x, weights)
    assert_allclose(value, f(x, weights), rtol=1e-6, strict=True)
    assert_allclose(gradient, x * weights + [weights[1], 0, 0, 0], rtol=1e-6)
    assert gradient.dtype == precision


def test_floats_wrap_round_when_cast_to_integers_that_cannot_hold_them():
    dtypes = "i1", "u1", "i2", "u2", "i4", "u4", "u8"
    x = np.array([-1.0, 300.0, -200.0, 70000.0, 3.0, -3.7, 255.9, 256.0] * 4)
    cast = ut.jit(lambda x: [x.astype(dtype) for dtype in dtypes], backend="native")
    for dtype, found in zip(dtypes, cast(x)):
        assert found.tolist() == x.astype(np.int64).astype(dtype).tolist()
    assert cast(np.full(32, 1.5 * 2.0**63))[-1][0] == 3 * 2**62


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u8"])
def test_indices_of_any_integer_dtype(dtype, backend):
    gradient = ut.grad(lambda x, where: x[where].sum() + x[where[0]], backend=backend)
    assert list(gradient(numbers(3), np.array([2, 9, 0, 9, 2], dtype)[::2])) == [1, 0, 3]


def transposes(seed):
    """An order of four axes, some axes to reduce, and a shape with as many elements."""
    rng = np.random.default_rng(seed)
    order, axes = rng.permutation(4).tolist(), rng.permutation(4)[: rng.integers(1, 3)].tolist()
    lengths, k = np.array([2, 3, 1, 4])[order].tolist(), rng.integers(3)
    return order, tuple(axes), (*lengths[:k], 1, -1, *lengths[k + 2 :])


@pytest.mark.parametrize("seed", range(12))
def test_reshapes_of_transposes_and_of_their_reductions_are_views_where_numpy_s_are(seed, backend):
    order, axes, shape = transposes(seed)

    def f(x):
        y = np.sin(x).transpose(order)
        top = y.max(axes, keepdims=True)
        for merged in y.reshape(shape), top.reshape(-1):
            merged *= merged
        return np.sum(y * top * np.arange(24).reshape(y.shape))

    dispatch._dispatcher.cache_clear()
    check(f, numbers(2, 3, 1, 4), backend=backend, modes=["reverse"])


def test_a_transpose_is_flattened_in_place_at_any_length():
    def f(x):
        y = np.moveaxis(x * 2, -1, 0)
        y.reshape(len(y), -1)[:, 1] *= x[0, 0]
        return np.sum(y**2)

    for n in (4, 5, 6):
        check(f, numbers(2, 3, n), backend="native", modes=["reverse"])


def test_sliding_windows_that_overlap(backend):
    def f(x):
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 2, 4))[::2, :, :, :, :, ::-3]
        return np.sum(np.sin(windows) * np.arange(windows.size).reshape(windows.shape))

    check(f, numbers(7, 3, 8), backend=backend, modes=["reverse"])


def test_a_function_that_only_reads_a_flat_form_allows_later_writes(way):
    def f(x):
        x += np.roll(x, 1)
        return x @ x

    x = np.arange(1.0, 5.0)
    total = x + np.roll(x, 1)
    found = way(ut.grad, f)(np.repeat(x, 2)[::2])
    np.testing.assert_allclose(found, 2 * (total + np.roll(total, -1)))

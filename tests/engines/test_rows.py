"""Kernels whose rows are written as vectors, at lengths that take each mixture of widths."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from undertow.engines.cpu.kernels import rows
from undertow.engines.cpu.products import tiling
from undertow.ir.arithmetic import UFUNCS
from undertow.runtime import dispatch

LENGTHS = [6, 7, 16, 31, 100, 523]


@pytest.fixture(autouse=True)
def constant_lengths():
    dispatch._dispatcher.cache_clear()


def samples(*shape, dtype):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def elementwise(x, row, column):
    y = x * row - column[:, None]
    rare = np.sin(np.where(x > 1, 1e30, x))  # too large for all but the C library
    called = np.arctan2(x, row) + scipy.special.j0(x)
    whole = (x * 9).astype(np.int16) // (row * 3).astype(np.int16) % 5
    return np.tanh(y), rare, called, np.abs(x) ** row, (x < row) | np.isnan(y), whole, np.floor(x)


def reductions(x):
    marks, results = x > 1.5, []
    for axis in (None, 0, 1, 2, (0, 2)):
        results += [x.sum(axis), x.max(axis), x.min(axis), marks.sum(axis)]
        results += [marks.any(axis), (~marks).all(axis)]
    return results


def writes(x, row, picks):
    y = x.copy()
    y[1:] += y[:-1]
    y[picks] = x[:4]
    np.add.at(y, picks, row)
    y[:, 1:] *= y[:, :-1]
    return y, x[picks] * 2


def assert_as_numpy(f, *args):
    with np.errstate(all="ignore"):
        wanted = f(*args)
    tolerance = 300 * np.finfo(args[0].dtype).eps
    for got, expected in zip(ut.jit(f, backend="native")(*args), wanted, strict=True):
        assert_allclose(got, expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    "length, dtype",
    [
        pytest.param(n, dtype, marks=[pytest.mark.slow] * (k % 2 != j))
        for k, n in enumerate(LENGTHS)
        for j, dtype in enumerate([np.float64, np.float32])
    ],
)
def test_rows(length, dtype):
    x, row = samples(17, length, dtype=dtype), samples(length, dtype=dtype)
    assert_as_numpy(elementwise, x, row, samples(17, dtype=dtype))
    assert_as_numpy(writes, x, row, np.array([3, 0, 3, 16]))
    cube = samples(3, 5, length, dtype=dtype)
    cube[1, 2, -1] = np.nan
    assert_as_numpy(reductions, cube)


@pytest.mark.parametrize("registers", [tiling.AVX512, tiling.NEON], ids=["wide", "narrow"])
def test_the_vectors_of_other_processors(registers, monkeypatch):
    monkeypatch.setattr(rows, "host_registers", lambda: registers)
    assert_as_numpy(lambda x: [np.cos(x).sum(1), x.max()], samples(3, 63, dtype="f"))
    assert_as_numpy(lambda x: [np.cos(x) > 0], samples(700, dtype="f"))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i2", "u1", "?"])
def test_every_ufunc(dtype):
    a, b = (abs(3 * samples(*shape, dtype="d")).astype(dtype) for shape in ((5, 15), (15,)))
    code = a.dtype.char
    ufuncs = [u for u in UFUNCS if hasattr(np, u.__name__)]
    for ufunc in [u for u in ufuncs if any(t.startswith(code * u.nin) for t in u.types)]:
        with np.errstate(all="ignore"):
            wanted = ufunc(*(a, b)[: ufunc.nin])
        dispatch._dispatcher.cache_clear()
        got = ut.jit(lambda a, b: ufunc(*(a, b)[: ufunc.nin]), backend="native")(a, b)
        assert_allclose(got, wanted, rtol=1e-6, err_msg=ufunc.__name__, strict=True)


def test_a_nan_in_any_lane_makes_the_gradient_take_the_careful_path():
    gradient = ut.grad(lambda x, w: np.sum(np.where(x > 0, np.sqrt(x), 0) * w), backend="native")
    for k in range(15):
        x = np.ones((9, 15), np.float32)
        x[4, k] = -1
        assert_array_equal(gradient(x, x[0]), (x > 0) / 2)


def test_a_long_single_precision_sum_keeps_its_digits():
    x = np.full(3_000_001, 0.1, np.float32)
    assert ut.jit(np.sum, backend="native")(x) == np.float32(x.astype(float).sum())


@pytest.mark.parametrize("shape", [(3, 24, 128), (2, 128, 256), (1, 12, 128)])
def test_transpositions_that_are_walked_in_blocks(shape):
    def f(x, y):
        total = y.copy()
        total.mT[...] += x
        return x.mT.copy(), total, (x * y.mT).sum(1), (x * y.mT).max((0, 2))

    assert_as_numpy(
        f, samples(*shape, dtype="f"), samples(*shape, dtype="f").mT.copy()[::-1].copy()
    )


def test_an_array_that_is_both_an_index_and_an_operand():
    def f(x, picks):
        grid = np.broadcast_to(picks[:, None], (len(picks), 16))
        return [grid * 2 + x[grid, grid]]

    assert_as_numpy(f, samples(5, 5, dtype="d"), np.arange(9) % 5)

"""Products and triangular solves agree with NumPy, and touch no memory but their own.

The matrices hold small integers, so every order of summation gives exactly the same result.
"""

import ctypes
import itertools
import mmap
from functools import partial

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from undertow.engines.cpu import blas, jit
from undertow.engines.cpu.products import planning, tiling
from undertow.engines.cpu.products.multiplication import call_product
from undertow.engines.cpu.products.substitution import call_substitution
from undertow.engines.llvm.assembler import Assembler, Buffer
from undertow.primitives.linalg import solve_triangular
from undertow.runtime import dispatch

DTYPES = [np.dtype(np.float64), np.dtype(np.float32)]
BAND = 0.5  # no product of integers has this value


def integers(*shape, dtype=np.float64):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def callable_kernel(dtype, names, write):
    """A function of matrices, whose shapes and strides are not known until it is called."""
    assembler = Assembler()
    buffers = {x: Buffer(f"%{x}", dtype, (f"%{x}0", f"%{x}1"), (f"%{x}2", f"%{x}3")) for x in names}
    write(assembler, **buffers)
    assembler.do("ret void")
    params = (f"ptr %{x}, i64 %{x}0, i64 %{x}1, i64 %{x}2, i64 %{x}3" for x in names)
    text = assembler.module(f"define void @run({', '.join(params)})")
    library = jit.load(text, assembler.symbols, ["run"])

    def run(*matrices):
        words = [
            word
            for x in matrices
            for word in (x.ctypes.data, *x.shape, *(step // x.itemsize for step in x.strides))
        ]
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(words))(library["run"])(*words)

    return run


@pytest.fixture(
    scope="module",
    params=itertools.product(["AVX512", "AVX2", "NEON", "PORTABLE"], DTYPES),
    ids=lambda param: f"{param[0]}-{param[1]}",
)
def kernel(request):
    """Every tiling runs on any processor, because LLVM splits vectors that are too wide."""
    registers, dtype = request.param
    tiles = tiling.Tiling(dtype, getattr(tiling, registers))
    runs = [
        callable_kernel(dtype, ("out", "a", "b"), partial(call_product, tiling=tiles, adds=adds))
        for adds in (False, True)
    ]
    return tiles, lambda out, a, b, adds=False: runs[adds](out, a, b)


def check(kernel, rows, depth, columns):
    tiles, run = kernel
    a, b = integers(rows, depth, dtype=tiles.dtype), integers(depth, columns, dtype=tiles.dtype)
    lefts = a, np.asfortranarray(a), np.repeat(a, 2, axis=1)[::-1, ::-2]
    rights = b, np.asfortranarray(b), b[::-1]
    for left, right, adds in itertools.product(lefts, rights, (False, True)):
        banded = np.full((rows + 2 * tiles.rows, columns + 2 * tiles.columns), BAND, tiles.dtype)
        inside = np.s_[tiles.rows : -tiles.rows, tiles.columns : -tiles.columns]
        banded[inside] = integers(rows, columns) if adds else np.nan
        expected = banded.copy()
        expected[inside] = left @ right + (banded[inside] if adds else 0)
        run(banded[inside], left, right, adds)
        assert np.array_equal(banded, expected), (rows, depth, columns, left.strides, right.strides)


def test_every_ragged_edge_of_a_tile(kernel):
    tiles, _ = kernel
    for rows, columns in itertools.product(range(tiles.rows + 3), range(tiles.columns + 3)):
        check(kernel, rows, 3, columns)


def test_every_ragged_depth(kernel):
    tiles, _ = kernel
    around_a_panel = tiles.depth - 1, tiles.depth, tiles.depth + 1, 2 * tiles.depth + 5
    for depth in (*range(2 * tiles.lanes + 2), *around_a_panel):
        for columns in (tiles.lanes, 2 * tiles.columns + 1):
            check(kernel, 5, depth, columns)


def test_several_blocks(kernel):
    tiles, _ = kernel
    for rows in (tiles.height, tiles.height + 1, 2 * tiles.height + 7):
        check(kernel, rows, tiles.depth + 3, tiles.columns + tiles.lanes)


def before_a_forbidden_page(array):
    """A copy such that reading past its end is a segmentation fault."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    page = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def test_nothing_is_read_past_the_end(kernel):
    tiles, run = kernel

    def fenced(*shape):
        return before_a_forbidden_page(integers(*shape, dtype=tiles.dtype))

    for m, k, n in itertools.product((1, 6, 51), (1, 19), (1, 7, 16, 53)):
        for a, b in ((fenced(m, k), fenced(k, n)), (fenced(k, m).T, fenced(n, k).T)):
            run(out := fenced(m, n), a, b, adds=True)
            assert_array_equal(out, integers(m, n) + a @ b)


def test_nan_and_infinity_spread_as_in_numpy(kernel):
    tiles, run = kernel
    a, b = integers(11, 9, dtype=tiles.dtype), integers(9, 13, dtype=tiles.dtype)
    a[10, 8], a[2, 0], a[5], b[3, 12], b[4, 1] = np.inf, np.nan, 0, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(1)
    for right in (b, np.asfortranarray(b)):
        run(out := np.zeros((11, 13), tiles.dtype), a, right)
        assert_array_equal(out, expected)


@pytest.fixture(autouse=True)
def compile_afresh():
    """Code that was compiled for one route must not serve another."""
    dispatch._dispatcher.cache_clear()


@pytest.fixture(params=["kernel", "blas"])
def route(request, monkeypatch):
    monkeypatch.setattr(planning, "most_terms", lambda: 2**40 if request.param == "kernel" else -1)


def compiled(function):
    return ut.jit(function, backend="native")


def products_of_views(x):
    views = x[:20, :20], x[3:23, 1:21].T, x[:40:2, 1:41:2], x[19::-1, :20], x[:20, 19::-1]
    squares = [a @ b for a, b in zip(views, (*views[1:], views[0]))]
    skinny = x @ x[:, :3], x[:3] @ x.T, x.T @ x[:2].T, x[:, :2] @ x[:2]
    return *squares, *skinny, x[:20, :20] @ np.broadcast_to(x[0], (20, 45))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_views(route, dtype):
    x = integers(45, 45, dtype=dtype)
    for actual, expected in zip(compiled(products_of_views)(x), products_of_views(x), strict=True):
        assert_array_equal(actual, expected, strict=True)


def test_stacks(route):
    def stacks(a, b):
        return a @ b, a @ b[0, 0], b.mT @ a.mT, a.transpose(1, 0, 2, 3) @ b[0, :2]

    a, b = integers(2, 3, 9, 17), integers(2, 3, 17, 10)
    for actual, expected in zip(compiled(stacks)(a, b), stacks(a, b), strict=True):
        assert_array_equal(actual, expected, strict=True)


def add_to_views(x, lengths):
    m, k, n = lengths[0], lengths[1], lengths[2]
    out = np.full((5, 70, 70), BAND)
    out[0, 2 : 2 + m, 3 : 3 + n] += x[:m, :k] @ x[:k, :n]
    out[1].T[2 : 2 + m, 3 : 3 + n] += x[:m, :k] @ x.T[:k, :n]
    out[2, 2::2, 3::2][:m, :n] += x.T[:m, :k] @ x[:k, :n]
    out[3, 60::-1][:m, :n] += x[:m, :k] @ x[:, ::-1][:k, :n]
    out[4, 2 : 2 + m, 3 : 3 + n] = x[:m, :k] @ x[::-1][:k, :n]
    return out


def test_accumulation_into_views(route):
    def add(x):
        return add_to_views(x, (13, 21, 18))

    x = integers(30, 30)
    assert_array_equal(compiled(add)(x), add(x))


def test_lengths_known_only_at_run_time(monkeypatch, compilations):
    """One piece of code holds both routes, and these lengths lie on either side of the limit."""
    monkeypatch.setattr(planning, "most_terms", lambda: 2000)
    x, add = integers(30, 30), compiled(add_to_views)
    for lengths in map(np.array, itertools.product((0, 1, 9, 30), repeat=3)):
        assert_array_equal(add(x, lengths), add_to_views(x, lengths))
    assert len(compilations) == 1


@pytest.mark.parametrize(("n", "calls_blas"), [(20, False), (300, True)])
def test_only_large_products_call_blas(monkeypatch, n, calls_blas):
    find, asked = blas.fortran_routine, []
    monkeypatch.setattr(blas, "fortran_routine", lambda *name: asked.append(name) or find(*name))
    x = integers(n, n)
    assert_array_equal(compiled(lambda x: x @ x.T)(x), x @ x.T)
    assert bool(asked) == calls_blas


def test_gradient_of_products_in_a_loop(route):
    def total(w, xs, weights):
        result = 0.0
        for t in range(len(xs)):
            result += np.sum(weights * (xs[t] @ w.T))
        return result

    w, xs, weights = integers(26, 11), integers(4, 7, 11), integers(7, 26)
    dw, dxs = ut.grad(total, (0, 1), backend="native")(w, xs, weights)
    assert_array_equal(dw, weights.T @ xs.sum(0))
    assert_array_equal(dxs, np.broadcast_to(weights @ w, xs.shape))


def triangular_system(n, columns, lower, unit, dtype):
    """A matrix with NaN wherever it must not be read, a right-hand side, and the exact solution."""
    triangle = np.tril(integers(n, n), -1) + np.diag(2.0 ** (integers(n) % (1 if unit else 3)))
    a = np.where(np.tri(n, k=-int(unit), dtype=bool), triangle, np.nan)
    a, triangle = (a, triangle) if lower else (a.T, triangle.T)
    x = integers(n, columns)
    return a.astype(dtype), (triangle @ x).astype(dtype), x.astype(dtype)


@pytest.mark.parametrize("registers", [tiling.AVX512, tiling.AVX2, tiling.PORTABLE], ids=str)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_substitution_at_every_ragged_edge(registers, dtype):
    tiles = tiling.Tiling(dtype, registers)
    for lower, unit in itertools.product((False, True), repeat=2):
        run = callable_kernel(
            dtype, "ax", partial(call_substitution, tiling=tiles, lower=lower, unit=unit)
        )
        for n, columns in itertools.product(range(2 * tiles.rows + 2), range(2 * tiles.lanes + 3)):
            a, b, x = triangular_system(n, columns, lower, unit, dtype)
            banded = np.pad(b, 2 * tiles.lanes, constant_values=BAND)
            run(a, banded[2 * tiles.lanes :, 2 * tiles.lanes :][:n, :columns])
            assert np.array_equal(banded, np.pad(x, 2 * tiles.lanes, constant_values=BAND))
        a, b, x = map(before_a_forbidden_page, triangular_system(13, 5, lower, unit, dtype))
        run(a, b)
        assert_array_equal(b, x)


@pytest.mark.parametrize("lower", [False, True])
def test_triangular_solves(route, lower):
    def solve(a, b, lengths):
        n, k = lengths[0], lengths[1]
        whole = solve_triangular(a, b, lower=lower, unit=False)
        return whole, solve_triangular(a.T[:n, :n], b[:n, :k], lower=not lower, unit=True)

    rng = np.random.default_rng(0)
    a, b = np.eye(37) + 0.1 * rng.standard_normal((37, 37)), rng.standard_normal((37, 21))
    for n, k in ((37, 21), (14, 1), (0, 3), (20, 0)):
        whole, part = compiled(solve)(a, b, np.array([n, k]))
        assert_allclose(whole, scipy.linalg.solve_triangular(a, b, lower=lower), atol=1e-12)
        read = np.eye(n) + (np.triu(a.T, 1) if lower else np.tril(a.T, -1))[:n, :n]
        assert_allclose(read @ part, b[:n, :k], atol=1e-12)


def test_products_that_are_only_used_transposed():
    def f(a, b):
        written = (a @ b).mT
        written[0] += 1
        return (a @ b).mT + written, (b.mT @ a.mT).mT

    a, b = integers(2, 9, 20), integers(2, 20, 11)
    for got, wanted in zip(ut.jit(f, backend="native")(a, b), f(a, b)):
        assert_array_equal(got, wanted)
    gradient = ut.grad(lambda w, x: np.sum((x @ w.T) ** 2), backend="native")(a[0], b[0].T)
    assert_array_equal(gradient, 2 * a[0] @ b[0] @ b[0].T)

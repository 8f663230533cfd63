"""Sparse Jacobians and Hessians: their patterns, their colours and their values."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen_hess

import undertow as ut
from tests.operators.test_jacobians import finite_jacobian, rosenbrock
from tests.support import numbers
from undertow.operators.sparse import assembly
from undertow.operators.sparse.colouring import Pattern, plan

N = 70
SECOND_DIFFERENCE = np.eye(N, k=1) + np.eye(N, k=-1) - 2 * np.eye(N)
EDGES = np.random.default_rng(0).integers(N, size=(2, 90))


@pytest.fixture
def passes(monkeypatch):
    """How many passes each plan takes."""
    seen = []

    def counting(*args):
        sides = plan(*args)
        seen.append(sum(side.count for side in sides))
        return sides

    monkeypatch.setattr(assembly, "plan", counting)
    return seen


def stored(matrix):
    return (
        scipy.sparse.csr_array(
            (np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape
        ).toarray()
        > 0
    )


def by_loop(x):
    out = np.zeros_like(x)
    for i in range(1, len(x) - 1):
        out[i] = x[i - 1] * np.sin(x[i]) - x[i + 1]
    return out


def stepped(x):
    u = x.copy()
    for _ in range(3):
        u[1:-1] += 0.1 * (u[2:] - u[:-2]) * u[1:-1]
    return u[::2]


def on_a_graph(x):
    out = np.zeros(N)
    np.add.at(out, EDGES[0], np.tanh(x[EDGES[1]]))
    return out


def bordered(x):
    return np.append(x[1:] ** 2 * x[0], np.sum(x**2))


EXACT = [
    by_loop,
    stepped,
    on_a_graph,
    bordered,
    np.cumsum,
    lambda x, nu=0.5: nu * SECOND_DIFFERENCE @ x**2,
    lambda x: np.convolve(x**2, [1.0, 0.0, 2.0]),
    lambda x: scipy.sparse.csr_array(SECOND_DIFFERENCE) @ np.exp(x),
    lambda x: np.append(np.linalg.solve(np.diag(x[:3]) + 1, x[3:6]), np.floor(x[6:])),
]


@pytest.mark.parametrize("f", EXACT)
@pytest.mark.parametrize("backend", ["native", pytest.param("eager", marks=pytest.mark.slow)])
def test_the_pattern_is_exact(backend, f):
    x = numbers(N)
    got, wanted = ut.jacobian(f, sparse=True, backend=backend)(x), finite_jacobian(f, x)
    assert type(got) is scipy.sparse.csr_array and got.has_canonical_format
    assert_allclose(got.toarray(), wanted, rtol=1e-6, atol=1e-7)
    assert_array_equal(stored(got), wanted != 0)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_either_mode(way, mode):
    x = numbers(N)
    got = way(ut.jacobian, stepped, sparse=True, mode=mode)(x)
    assert_allclose(got.toarray(), finite_jacobian(stepped, x), atol=1e-8)


def test_few_passes(passes):
    x = numbers(N)
    ut.jacobian(lambda x: by_loop(x), sparse=True)(x)
    ut.jacobian(lambda x: bordered(x), sparse=True)(x)
    arrow = ut.hessian(lambda x: np.sum((x - x[0]) ** 4), sparse=True)(x)
    assert passes == [3, 3, 2]
    assert_allclose(arrow.toarray()[0, 1:], -12 * (x[1:] - x[0]) ** 2)
    assert_allclose(arrow.toarray(), arrow.toarray().T)


def upwind(x):
    out = np.zeros(len(x))
    for i in range(1, len(x) - 1):
        if x[i] > 1:
            out[i] = x[i] * x[i - 1]
        else:
            out[i - 1] = np.sqrt(x[i + 1])
    return out + np.where(x > 1, np.roll(x, 5), np.maximum(x, x[::-1]))


def test_one_pattern_covers_both_arms(compilations):
    jacobian = ut.jacobian(upwind, sparse=True, backend="native")
    hessian = ut.hessian(lambda x: np.sum(upwind(x) ** 2), sparse=True, backend="native")
    counts = []
    for seed in range(3):
        x = numbers(20, seed=seed)
        assert_allclose(jacobian(x).toarray(), finite_jacobian(upwind, x), atol=1e-8)
        second = hessian(x).toarray()
        counts.append(len(compilations))
    assert len(set(counts)) == 1
    assert_allclose(second, ut.hessian(hessian.__wrapped__)(x), atol=1e-12)


def guarded_by_a_branch(x):
    out = x**2
    for i in range(len(x)):
        if x[i] > 1.4:
            out[i] += x[i + 1]
    return out


def stack(x):
    kept = [x[0]]
    for value in x:
        if value > 1:
            kept.append(value)
    return kept[1] * x


@pytest.mark.parametrize("f", [np.sort, lambda x: x[x > 1] ** 2, guarded_by_a_branch, stack])
def test_a_pattern_that_depends_on_the_point_is_found_again(f):
    jacobian = ut.jacobian(f, sparse=True)
    for seed in range(3):
        x = np.append(numbers(40, seed=seed), 0.5)
        assert_allclose(jacobian(x).toarray(), finite_jacobian(f, x), atol=1e-8)


def test_a_pattern_follows_the_data_and_the_size(backend):
    jacobian = ut.jacobian(lambda x, a, at: a @ x[at] ** 2, sparse=True, backend=backend)
    a, at, x = np.eye(3), np.arange(3), numbers(4)
    for change in (lambda: None, lambda: at.put(0, 3), lambda: a.put(1, 2.0)):
        change()
        assert_allclose(jacobian(x, a, at).toarray(), a @ (2 * np.diag(x)[at]))
    assert jacobian(numbers(6), a, at).shape == (3, 6)


def test_hessians(way):
    x = numbers(N)
    got = way(ut.hessian, rosenbrock, sparse=True)(x)
    assert got.nnz == 3 * N - 2
    assert_allclose(got.toarray(), rosen_hess(x), atol=1e-9)


def test_structures_are_flattened_as_by_ravel():
    f = lambda p, k: {"a": p["u"] * k, "b": p["v"] ** 2}
    (_, got) = ut.value_and_jacobian(f, (0, 1), sparse=True)(
        {"u": np.array([2.0, 3.0]), "v": 4.0}, 5.0
    )
    assert got.toarray().tolist() == [[5, 0, 0, 2], [0, 5, 0, 3], [0, 0, 8, 0]]


def test_a_given_pattern_is_used_and_tested(way):
    x = numbers(N)
    got = way(ut.jacobian, by_loop, sparse=scipy.sparse.dia_array(SECOND_DIFFERENCE))(x)
    assert_allclose(got.toarray(), finite_jacobian(by_loop, x), atol=1e-8)
    lacking = SECOND_DIFFERENCE != 0
    lacking[5, 6] = False
    with pytest.raises(ValueError, match="outside the pattern"):
        way(ut.jacobian, by_loop, sparse=lacking)(x)
    with pytest.raises(ValueError, match="the pattern has shape"):
        way(ut.jacobian, by_loop, sparse=np.eye(3))(x)


def test_it_can_be_differentiated(backend):
    def loss(k):
        matrix = ut.jacobian(lambda y: k * by_loop(y), sparse=True)(k * np.ones(6))
        return (matrix @ np.arange(6.0)).sum()

    wanted = (loss(1.3 + 1e-6) - loss(1.3 - 1e-6)) / 2e-6
    assert_allclose(ut.grad(loss, backend=backend)(1.3), wanted, rtol=1e-7)


def test_a_large_dense_matrix_is_coloured_if_that_helps(passes):
    x = numbers(150)
    assert_allclose(ut.hessian(lambda x: rosenbrock(x))(x), rosen_hess(x), atol=1e-9)
    assert_allclose(ut.jacobian(lambda x: x * x.sum())(x), x[:, None] + x.sum() * np.eye(150))
    assert passes == [3]


@settings(max_examples=60)
@given(
    st.integers(0, 10**6), st.integers(1, 40), st.sampled_from([0.0, 0.05, 0.3]), st.integers(0, 2)
)
def test_every_plan_recovers_a_random_matrix(seed, n, density, borders):
    rng = np.random.default_rng(seed)
    mask = rng.random((n, n)) < density
    mask[:borders] = True
    for mode in ("auto", "forward", "reverse", "symmetric"):
        matrix = mask * rng.normal(size=(n, n))
        matrix = matrix + matrix.T if mode == "symmetric" else matrix
        pattern = Pattern.of(matrix)
        entries = np.full(len(pattern.rows), np.nan)
        for side in plan(pattern, mode):
            seeds = side.colours == np.arange(side.count)[:, None]
            table = seeds @ (matrix.T if side.is_forward else matrix)
            entries[side.entries] = table[side.lanes, side.places]
        assert_allclose(entries, matrix[pattern.rows, pattern.columns])


@pytest.mark.parametrize(("large", "dtype"), [(1e14, "d"), (np.inf, "d"), (1e5, "f")])
def test_a_large_row_does_not_hide_what_a_pattern_lacks(large, dtype):
    f = lambda x: np.array([large * x[0], x[1] + 5 * x[2], x[2]])
    with pytest.raises(ValueError, match="outside the pattern"):
        ut.jacobian(f, sparse=np.eye(3), backend="eager")(np.ones(3, dtype))


@pytest.mark.parametrize("dtype", ["d", "f"])
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_terms_that_cancel_are_not_taken_for_missing_entries(dtype, mode):
    f = lambda x: np.log(np.exp(x)) - x * x / x
    pattern, x = scipy.sparse.eye_array(2000), numbers(2000).astype(dtype)
    assert abs(ut.jacobian(f, sparse=pattern, mode=mode, backend="eager")(x)).max() < 1e-5

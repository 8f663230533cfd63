import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import factorized, spsolve

import undertow as ut
from tests.library.values.checking import check_scalar, check_value
from tests.support import concretely, numbers

DENSE = (numbers(4, 4) > 0.9) * numbers(4, 4, seed=1) + 3 * np.eye(4)
X, WEIGHTS = numbers(4), numbers(4, 4, seed=2)
CLASSES = [sp.csr_array, sp.csc_array, sp.coo_array, sp.csr_matrix, sp.csc_matrix, sp.coo_matrix]


@pytest.mark.parametrize("cls", CLASSES)
def test_gradient_has_the_format_and_pattern_of_its_primal(cls, backend):
    matrix = cls(DENSE)
    gradient = ut.grad(lambda a, x: x @ (a @ x), backend=backend)(matrix, X)
    assert type(gradient) is cls
    assert_array_equal(gradient.tocoo().coords, matrix.tocoo().coords)
    assert_allclose(gradient.toarray(), np.outer(X, X) * (DENSE != 0))


def test_a_new_pattern_or_new_entries_are_noticed(backend):
    gradient = ut.grad(lambda x, a: np.sum((a @ x) ** 2), backend=backend)
    for dense in (DENSE, 2 * DENSE, DENSE[::-1], np.triu(DENSE)):
        assert_allclose(gradient(X, sp.csr_array(dense)), 2 * dense.T @ dense @ X)


OPERATIONS = {
    "products": lambda a: np.sum((a.T @ (a @ WEIGHTS)) ** 2) + (WEIGHTS @ a).sum() + a.dot(X)[1],
    "sums": lambda a: np.sum((2 * a - a.T / 3 + sp.eye(4)).toarray() ** 2 * WEIGHTS) + a.sum(),
    "sparse product": lambda a: np.sum((a @ a.T).toarray() ** 2) + np.sum((a * a) @ X),
    "entries": lambda a: np.sum(np.sin(a.data)) * a.nnz + np.sum(a.diagonal(-1) ** 2),
    "elementwise": lambda a: a.multiply(a.T).sum() + a.multiply(WEIGHTS).power(3).sum(),
    "axes": lambda a: np.asarray(a.sum(axis=1)).ravel() ** 2 @ np.ravel(a.mean(0)),
    "indexing": lambda a: a[0, 0] * np.sum(a[[0, 2]][:, 1:].toarray() ** 2),
    "solve": lambda a: np.sum(spsolve(a.tocsc(), a @ X**2 + 1) ** 2),
}


@pytest.mark.parametrize("cls", [sp.csr_array, sp.csc_matrix])
@pytest.mark.parametrize("name", OPERATIONS)
def test_operations_on_a_differentiated_matrix(name, cls):
    check_scalar(OPERATIONS[name], cls(DENSE))


def test_passive_matrices_in_a_loop():
    laplacian = sp.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(4, 4))

    def heat(u, other):
        for _ in range(30):
            u = u + 0.1 * (laplacian @ u) - 0.01 * u[0] * other.T @ u
        return u @ u

    check_scalar(heat, X, sp.csr_matrix(DENSE))


def test_assembly_from_lists_that_a_loop_fills():
    def compliance(stiffness):
        n = len(stiffness)
        rows, columns, entries = [], [], []
        for e in range(n):
            for i in range(2):
                for j in range(2):
                    rows.append(e + i)
                    columns.append(e + j)
                    entries.append(stiffness[e] * (1.0 if i == j else -1.0))
        k = sp.coo_matrix((entries, (rows, columns)), shape=(n + 1, n + 1)).tocsr()
        return np.sum(spsolve(k @ k + sp.identity(n + 1), np.arange(n + 1.0)) ** 2)

    check_scalar(compliance, numbers(20))


def test_construction_from_compressed_lists_and_dense_arrays():
    def f(entries, indices, starts):
        a = sp.csc_array((entries, indices, starts), shape=(4, 4))
        return np.sum((a @ X) ** 2) + np.sum(sp.csr_array(np.outer(entries - 3, X)) @ X)

    stored = sp.csc_array(DENSE)
    check_scalar(f, stored.data, stored.indices, stored.indptr)


def test_writes_to_the_entries_of_a_passive_matrix_are_followed():
    def scaled(c, a):
        a *= c
        return np.sum(a @ X)

    def overwritten(c, a):
        a.data[:] = c**2
        return a.T.sum()

    def replaced(c, a):
        a.data = c * a.data
        return np.sum(a.toarray() ** 2)

    for f, stages in ((scaled, True), (overwritten, True), (replaced, False)):
        check_scalar(f, 1.5, sp.csr_array(DENSE), stages=stages)
        ours, theirs = sp.csr_array(DENSE), sp.csr_array(DENSE)
        ut.grad(f)(1.5, ours), f(1.5, theirs)
        assert type(ours.data) is np.ndarray
        assert_allclose(ours.data, theirs.data)


@pytest.mark.parametrize("capture", [lambda f: f, concretely])
def test_a_sparse_result_has_a_sparse_tangent(capture):
    def f(v):
        return sp.csr_array((v**2, ([2, 0, 2, 1], [1, 0, 1, 2])), shape=(3, 3))

    value, tangent = ut.jvp(capture(f), (X,), (np.ones(4),))
    assert type(value) is type(tangent) is sp.csr_array
    assert_allclose(value.data, f(X).data)
    assert_allclose(tangent.data, 2 * np.array([X[1], X[3], X[0] + X[2]]))
    _, pullback = ut.vjp(capture(f), X)
    assert_allclose(pullback(f(np.ones(4)))[0], 2 * X * [2, 1, 2, 1])
    with pytest.raises(TypeError, match="cotangent must be a csr_array"):
        pullback(sp.eye_array(3, format="csr"))


def test_what_is_not_supported_is_refused():
    with pytest.raises(ut.UnsupportedError, match="tocsr"):
        ut.grad(lambda a: a.sum())(sp.lil_array(DENSE))
    with pytest.raises(ut.UnsupportedError, match="`max` of a csr_array"):
        ut.grad(lambda a: a.max())(sp.csr_array(DENSE))


def test_factors_are_used_again_at_each_step():
    def implicit_steps(u, matrix):
        solve = factorized(matrix + sp.diags(u).tocsc())
        for _ in range(20):
            u = 4 * solve(u)
        return u @ u

    check_scalar(implicit_steps, X, sp.csc_array(DENSE))


def test_a_passive_matrix_from_a_compiled_part_is_a_real_one():
    def build(n):
        return sum(sp.diags(np.full(n, 1.0 + k)).tocsr() for k in range(3)) + sp.csr_matrix(DENSE)

    def f(x):
        matrix = build(4)
        matrix.setdiag(7.0)
        return x @ (matrix @ x) * matrix.max()

    check_scalar(f, X, stages=False)


def with_repeats(v):
    return sp.csr_array((v.copy(), [1, 0, 1, 1], [0, 2, 4]), shape=(2, 2))


def tidy(v, cls=sp.csr_array):
    return cls((v, ([1, 0, 1, 0], [1, 0, 0, 1])), shape=(2, 2))


def mixes_dtypes(v):
    counts = np.arange(4, dtype=np.uint8).reshape(2, 2)
    return tidy(v) - counts, tidy(v) - sp.csr_array(counts > 1), tidy(v).astype("f4") / 2


def keeps_classes(v):
    square = v.reshape(2, 2)
    return tidy(v, sp.csr_matrix).multiply(square) * v[:2], sp.tril(square), tidy(v) * square


def shares_entries(v):
    a, b, c = tidy(v), tidy(v), tidy(v).tocsc()
    a.asformat("coo").data[0] = sp.coo_array(b).data[1] = c.tocoo().data[2] = 7.0
    return a, b, c


def casts_before_adding(v):
    return (v[0] * with_repeats(np.full(4, 0.6) + 0 * v).astype(int),)


@pytest.mark.parametrize("f", [mixes_dtypes, keeps_classes, shares_entries, casts_before_adding])
def test_values_are_scipys(f):
    check_value(f, X)


def reads_after_a_sum(v):
    a = with_repeats(v)
    return a.sum() * a.data[0]


def writes_under_diagonals(v):
    a = sp.spdiags(v, 0, 4, 4)
    v[0] = 3.0
    return a.sum()


@pytest.mark.parametrize(
    "f",
    [
        reads_after_a_sum,
        writes_under_diagonals,
        lambda v: with_repeats(v).tocsc().data[0],
        lambda v: with_repeats(v).astype("f4").data[0],
        lambda v: (sp.csr_array(v) @ v).sum(),
        lambda v: tidy(v).power(-1).sum(),
        lambda v: tidy(v).sum(dtype=float),
        lambda v: tidy(v)[:1].multiply(DENSE[:2, :2]).sum(),
    ],
)
def test_what_scipy_would_do_otherwise_is_refused(f):
    with pytest.raises(ut.UnsupportedError):
        ut.grad(f)(X.copy())


def test_tangents_keep_their_pattern_in_arithmetic():
    tangent = ut.Tangent(a=sp.coo_array(DENSE))
    nothing = (tangent - tangent).a
    assert type(nothing) is sp.coo_array
    assert_array_equal(nothing.coords, tangent.a.coords)
    assert not nothing.data.any()
    with pytest.raises(TypeError, match=r"differ at tangent\.a"):
        tangent + ut.Tangent(a=sp.coo_array(np.eye(4)))


def test_entries_are_scaled_in_place():
    def f(v):
        a = tidy(v)
        a.data *= v[0]
        return (a,)

    check_value(f, X)

"""Sparse matrices that are built, changed and sliced by subscripts."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.sparse.linalg import spsolve

import undertow as ut
from tests.library.values.checking import check_scalar, check_value
from tests.support import check, concretely, finite_gradient, in_parts, numbers

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
DENSE = (numbers(4, 4) > 0.9) * numbers(4, 4, seed=1) + 3 * np.eye(4)
X, WEIGHTS = numbers(4), numbers(4, 4, seed=2)
SPRING = np.array([[1.0, -1.0], [-1.0, 1.0]])


def by_items(k, e, stiffness):
    for i in range(2):
        for j in range(2):
            k[e + i, e + j] += stiffness * SPRING[i, j]
    return k


def by_blocks(k, e, stiffness):
    ends = np.array([e, e + 1])
    k[np.ix_(ends, ends)] += stiffness * SPRING
    return k


def by_slices(k, e, stiffness):
    k[e : e + 2, e : e + 2] -= -stiffness * SPRING
    return k


def bar(stiffness, cls, add):
    n = len(stiffness) + 1
    k = cls((n, n))
    for e in range(n - 1):
        k = add(k, e, stiffness[e])
    k[0, :] = 0
    k[0, 0] = 1
    return np.sum(spsolve(k.tocsr(), np.linspace(0, 0.1, n)) ** 2)


@pytest.mark.parametrize(
    ("cls", "add"), [(sp.lil_matrix, by_items), (sp.lil_array, by_blocks), (sp.dok_array, by_items)]
)
def test_assembly_in_a_loop(cls, add, way):
    gradient = way(ut.grad, bar)
    for stiffness in (numbers(5), numbers(5, seed=1)):
        expected = finite_gradient(bar, (stiffness, cls, add))
        assert_allclose(gradient(stiffness, cls, add), expected, rtol=1e-5)


def test_a_long_assembly_compiles_whole_for_any_size():
    gradient = ut.grad(bar, backend="native")
    for n in (3000, 4000, 5000):
        stiffness = numbers(n)
        forces = np.cumsum(np.linspace(0, 0.1, n + 1)[::-1])[::-1][1:]
        pulls = 2 * np.cumsum(np.cumsum(forces / stiffness)[::-1])[::-1]
        expected = -pulls * forces / stiffness**2
        assert_allclose(
            gradient(stiffness, sp.lil_array, by_items), expected, atol=1e-6 * -expected.min()
        )


def assembled(stiffness):
    k = sp.lil_array((len(stiffness) + 1,) * 2)
    for e in range(len(stiffness)):
        by_items(k, e, stiffness[e])
    return k.tocsr()


def test_an_assembly_is_a_compiled_part():
    f, stiffness = (
        in_parts(lambda v: np.sum((assembled(v) @ np.sin(np.arange(301))) ** 2)),
        numbers(300),
    )
    check(f, stiffness[:300], modes=["forward"])
    assert "Native: the call of" in str(ut.explain(f, stiffness))
    value, tangent = ut.jvp(assembled, (X,), (X,))
    assert_allclose([value.toarray(), tangent.toarray()], [assembled(X).toarray()] * 2)


def test_forward_mode_and_second_derivatives():
    check(bar, numbers(4), sp.lil_matrix, by_slices, backend="eager", modes=["forward", "second"])


KEYS = [
    (1, 2),
    (-1, -4),
    2,
    (slice(None), 1),
    (slice(1, None), slice(None, None, -2)),
    ([2, 0], slice(None)),
    ([2, 0, 2], [1, 3, 1]),
    (1, [3, 0]),
    ([3, 0], 1),
    np.ix_([3, 1], [0, 1, 3]),
    (np.array([True, False, True, False]), slice(0, 3)),
    ([[0, 1], [2, 3]], [[1, 1], [0, 3]]),
]
FORMATS = [sp.lil_matrix, sp.dok_matrix, sp.csr_matrix, sp.csc_array]


def scaled(v, cls):
    return cls(sp.diags_array(v) @ sp.csr_array(DENSE))


def with_unknown_pattern(v, cls):
    rows, columns = np.nonzero(DENSE * v)
    return cls(sp.coo_array(((v[:, None] * DENSE)[rows, columns], (rows, columns)), shape=(4, 4)))


@pytest.mark.parametrize(
    "make", [scaled, pytest.param(with_unknown_pattern, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("cls", FORMATS)
def test_subscripts_read_what_scipy_reads(cls, make):
    def f(v):
        a = make(v, cls)
        found = [a[key] for key in KEYS]
        return [x.toarray()[None] if sp.issparse(x) else np.asarray(x) for x in found]

    check_value(f, X)


@pytest.mark.parametrize("make", [scaled, lambda v, cls: cls(DENSE)])
@pytest.mark.parametrize("cls", FORMATS)
def test_subscripts_write_what_scipy_writes(cls, make):
    shapes = [DENSE[key].shape for key in KEYS]

    def f(v):
        a, seen = make(v, cls), []
        for k, (key, shape) in enumerate(zip(KEYS, shapes)):
            a[key] = (v[k % 4] * numbers(*shape) if shape else v[0], 0, v[1])[k % 3]
            seen.append(a.toarray())
        a.setdiag(v[:2], -1)
        a.setdiag(v[3], 1)
        a[:2, 1:] = scaled(v, sp.csr_array)[2:, :3]
        return [*seen, a.toarray()]

    check_value(f, X)


def condensed(v, fixed):
    a = scaled(v, sp.csr_matrix)
    free = np.flatnonzero(~np.isin(np.arange(4), fixed))
    return np.sum(spsolve(a[free][:, free], X[free] - a[free][:, fixed] @ v[fixed]) ** 2)


def with_unit_rows(v, fixed):
    a = scaled(v, sp.csr_array)
    for i in fixed:
        a[i, :] = 0
        a[:, i] = 0
        a[i, i] = 1
    u = X
    for _ in range(20):
        u = np.sin(a.T @ u / 5 + X)
    return u @ u


@pytest.mark.parametrize("f", [condensed, with_unit_rows])
def test_boundary_conditions_may_change_between_calls(f, way):
    gradient = way(ut.grad, f)
    for fixed in (np.array([0, 3]), np.array([1, 2])):
        assert_allclose(gradient(X, fixed), finite_gradient(f, (X, fixed)), rtol=1e-5, atol=1e-8)


def reads_what_the_last_trip_wrote(v):
    a, u = scaled(v, sp.csr_array), X
    for i in range(20):
        u = np.sin(a @ u / 20 + X)
        if u[0] > 0:
            a[i % 4, 1] += u[2]
    return u @ u


def writes_in_one_arm(v):
    a = sp.lil_array((4, 4))
    a[0, 1] = v[0]
    if v[1] > 0:
        a[2, 2] = v[2] ** 2
        total = v[3]
    else:
        total = a.sum()
    return total * np.sum(a @ X)


def adds_in_place(v):
    a = same = sp.lil_matrix((4, 4))
    a[1, 1] = v[1]
    a += scaled(v, sp.csr_matrix)
    a *= v[0]
    a[1, 1] *= v[2]
    return np.sum(same.toarray() * WEIGHTS)


def works_on_rows(v):
    a = scaled(v, sp.lil_array)
    for i in range(3):
        a[i, [0, 3]] += v[i] * X[:2]
        a[i + 1, :] *= v[0]
    return (a.tocsr()[1] @ X) * (X @ (2 * a[:, 3] - a[0])) + a[2].toarray()[3]


def is_carried(v):
    total = with_unknown_pattern(v, sp.csr_array)
    for i in range(20):
        total = total / 2 + with_unknown_pattern(np.sin(v + i) + 2, sp.csr_array)
    return np.sum((total @ X) ** 2)


def is_complex(v):
    a = sp.lil_array((4, 4), dtype=complex)
    for i in range(4):
        a[i, i] += 2 + 1j * v[i]
        a[i, i - 1] = v[i]
    return np.sum(abs(spsolve(a.tocsc(), X)))


def tidies(v):
    a = sp.coo_matrix((v - X[0], ([0, 1, 1, 0], [0, 1, 1, 1])), shape=(2, 2))
    a.eliminate_zeros()
    b = a.tocsr()
    b.sum_duplicates()
    b.eliminate_zeros()
    c = sp.coo_array((v, ([1, 0, 1, 0], [0, 1, 0, 0])))
    c.sum_duplicates()
    return np.sum(b @ X[:2]) * (c.data @ X[:3])


def writes_through_a_view(v):
    data = v.copy()
    a = sp.csr_array((data, [0, 1, 0, 1], [0, 2, 4]))
    a.T[0, 1] = v[0] ** 2
    return data @ X * a.sum()


@pytest.mark.parametrize(
    "f",
    [
        reads_what_the_last_trip_wrote,
        writes_in_one_arm,
        adds_in_place,
        works_on_rows,
        pytest.param(is_carried, marks=pytest.mark.slow),
        is_complex,
        tidies,
        writes_through_a_view,
    ],
)
def test_changes_in_place(f):
    check_scalar(f, X)


def test_a_zero_entry_keeps_its_derivative(way):
    def f(v):
        a = sp.dok_array((2, 2))
        a[0, 1] = v[0]
        a[1, 1] += v[1]
        return np.sum(a @ X[:2])

    assert_allclose(way(ut.grad, f)(np.zeros(2)), X[1])


def test_large_blocks_go_through_the_entries():
    def f(v):
        a, half = sp.diags_array(np.resize(v, 200)).tolil(), np.arange(0, 200, 2)
        a[1:100, :] = 0
        a[100:, :100] = sp.diags_array(np.resize(v, 100) ** 2)
        return np.sum((a[np.ix_(half, half)] @ np.arange(100.0)) ** 2) * 1e-6

    check_scalar(f, X)


def test_long_rows_stay_sparse():
    def f(v, count=1500):
        a = sp.lil_matrix((1500, 1500))
        a.setdiag(np.resize(v, count))
        for i in range(20):
            a[i + 1, :] = a[i, :] * v[0]
            a[i + 30, :] = np.zeros(1500)
        return a.tocsr()

    check(lambda v: np.sum((f(v) @ np.ones(1500))[:50]), X, backend="native", modes=["reverse"])
    check(concretely(lambda v: f(v, 40)[:50].sum()), X, backend="eager", modes=["reverse"])
    matrix = ut.grad(lambda v: (v.sum(), f(v)), has_aux=True, backend="native")(X)[1]
    assert matrix.nnz < 2000
    assert abs(matrix - f(X)).max() < 1e-12


@pytest.mark.parametrize("cls", [sp.lil_array, sp.dok_matrix, sp.csr_array])
@pytest.mark.parametrize("capture", [lambda f: f, in_parts])
def test_a_matrix_from_outside_is_left_as_a_plain_call_leaves_it(cls, capture):
    def f(v, a):
        for i in range(4):
            a[i, 3 - i] += v[i] ** 2
        return np.sum((a @ X) ** 2)

    gradient, ours, theirs = ut.grad(capture(f)), cls(DENSE), cls(DENSE)
    for _ in range(3):
        expected = finite_gradient(lambda v: f(v, theirs.copy()), (X,))
        assert_allclose(gradient(X, ours), expected, rtol=1e-5)
        f(X, theirs)
        assert_allclose(ours.toarray(), theirs.toarray())


def test_errors_are_scipys(way):
    def f(v, i, count):
        a = sp.lil_array((3, 3))
        a[i[0], 0] = v[0]
        a[1, :] = v[:count]
        return a.sum()

    with pytest.raises(IndexError):
        way(ut.grad, f)(X, np.array([3]), 3)
    with pytest.raises(ValueError, match=r"broadcast|shape"):
        way(ut.grad, f)(X, np.array([2]), 2)


def test_a_new_entry_warns_as_scipy_does():
    def f(v):
        a = sp.csr_array((2, 2))
        a[0, 0] = v[0]
        return a.sum()

    with warnings.catch_warnings(action="error"), pytest.raises(sp.SparseEfficiencyWarning):
        ut.grad(f)(X)


def uses_a_view_after_a_new_entry(v):
    a = scaled(v, sp.csr_array)
    view = a.T
    a[:, 0] = v[:, None]
    return view.sum()


def gives_an_argument_a_new_entry(a):
    a[:, 0] = 1.0
    return a.sum()


@pytest.mark.parametrize("capture", [lambda f: f, concretely])
def test_what_depends_on_scipys_memory_is_refused(capture):
    with pytest.raises(ut.UnsupportedError, match="change a copy"):
        ut.grad(capture(uses_a_view_after_a_new_entry))(X)
    with pytest.raises(ut.UnsupportedError, match="change a copy"):
        ut.grad(capture(gives_an_argument_a_new_entry))(sp.csr_array(np.eye(3)))

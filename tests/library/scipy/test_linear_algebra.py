"""Singular matrices, repeated eigenvalues, and the conventions of the originals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import undertow as ut
from tests.support import check, finite_gradient, numbers

pytestmark = pytest.mark.parametrize("backend", ["eager", "native"])
ROTATION = np.linalg.qr(numbers(3, 3))[0]
REPEATED = ROTATION @ np.diag([1.0, 2.0, 2.0]) @ ROTATION.T


def test_determinant_of_singular_matrices(backend):
    def f(a):
        return np.linalg.det(a)

    check(f, np.eye(5, k=1), backend=backend, modes=("reverse", "second"))
    check(f, np.diag([0.0, 0, 1, 2, 3]), backend=backend, modes=("reverse", "second"))


def test_slogdet_of_a_singular_matrix(backend):
    sign, logarithm = ut.jit(lambda a: np.linalg.slogdet(a), backend=backend)(np.ones((4, 4)))
    assert (sign, logarithm) == (0, -np.inf)


def test_repeated_eigenvalues_spare_what_does_not_depend_on_their_vectors(backend):
    def f(a):
        values, vectors = np.linalg.eigh(a)
        return np.sum(np.exp(values)) + np.sum(vectors[:, 0] ** 4)

    check(f, REPEATED, backend=backend)


def test_vectors_of_a_repeated_eigenvalue(backend):
    def root(a):
        values, vectors = np.linalg.eigh(a)
        return ((vectors * np.sqrt(values)) @ vectors.T)[0, 1]

    check(root, REPEATED, backend=backend)
    with pytest.raises(ut.UnsupportedError, match="repeated"):
        ut.grad(lambda a: np.sum(np.linalg.eigh(a)[1] ** 4), backend=backend)(REPEATED)
    check(lambda a: linalg.sqrtm(a)[0, 1], REPEATED, backend=backend)


def test_an_arbitrary_basis_is_refused_only_when_used(backend):
    tall = numbers(5, 2)
    check(lambda a: np.sum(np.linalg.svd(a)[0][:, :2] ** 4), tall, backend=backend)
    with pytest.raises(ut.UnsupportedError, match="arbitrary"):
        ut.grad(lambda a: np.linalg.svd(a)[0][0, 3], backend=backend)(tall)


def test_factors_have_the_signs_of_the_originals(backend):
    def factors(a):
        square = a[:20]
        pairs = *linalg.eigh(square), *np.linalg.eigh(square, "U")
        return *pairs, *np.linalg.svd(a), *linalg.qr(a), *linalg.lu_factor(square)

    a = numbers(30, 20) - 1
    for ours, theirs in zip(ut.jit(factors, backend=backend)(a), factors(a), strict=True):
        assert_allclose(ours, theirs, atol=1e-10)


def test_exponential_of_hard_matrices(backend):
    push = ut.jit(lambda a: linalg.expm(a), backend=backend)
    stiff = np.array([[-1e4, 1e4], [1e-2, -1e-2]])
    for a in (np.zeros((2, 2)), stiff, np.array([[1.0, 1e8], [0, -1]]), 30 * numbers(2, 2)):
        assert_allclose(push(a), linalg.expm(a), rtol=1e-9)
        tangent = ut.jvp(push, (a,), (numbers(2, 2),), backend=backend)[1]
        exact = linalg.expm(np.block([[a, numbers(2, 2)], [0 * a, a]]))[:2, 2:]
        assert_allclose(tangent, exact, rtol=1e-8)


def test_single_precision_stays_single(backend):
    def f(a):
        parts = np.linalg.eigvalsh(a), np.linalg.pinv(a), linalg.expm(a), np.linalg.qr(a)[1]
        return sum(np.sum(x * x) for x in parts) + np.linalg.det(a)

    a = np.eye(4) + numbers(4, 4) / 4
    value, gradient = ut.value_and_grad(f, backend=backend)(a.astype(np.float32))
    assert value.dtype == gradient.dtype == np.float32
    assert_allclose(gradient, finite_gradient(f, (a,)), rtol=1e-3)


def test_vectors_of_the_identity_count_although_their_cotangent_is_zero(backend):
    def logarithm(a):
        values, vectors = np.linalg.eigh(a)
        return ((vectors * np.log(values)) @ vectors.T)[1, 0]

    check(logarithm, np.eye(2), backend=backend)
    check(lambda a: np.sum(np.exp(np.linalg.eigh(a)[0])), np.eye(2), backend=backend)

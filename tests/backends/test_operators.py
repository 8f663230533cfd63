"""Each operator gives with every backend what it gives with undertow's own engine."""

import functools
import pickle
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import undertow as ut
from tests.support import numbers
from undertow.backends import FiniteDifferences, Jax, SecondOrder
from undertow.backends.selection import NAMED
from undertow.testing.comparing import assert_close, assert_same_types

TOOLS = ["jax", "torch", "autograd"]


@pytest.fixture(params=[pytest.param(x, marks=[pytest.mark.slow] * (x == "jax")) for x in NAMED])
def other(request):
    return request.param


@dataclass
class Model:
    weights: np.ndarray
    gain: float
    name: str = "model"


def predict(model, x, xp):
    return {"y": xp.sin(model.weights * x) * model.gain, "norm": xp.sum(x * x)}


def loss(model, x, xp):
    return xp.sum(predict(model, x, xp)["y"] ** 2)


def loss_and_aux(model, x, xp):
    return loss(model, x, xp), {"parts": predict(model, x, xp), "label": model.name}


def squares(x):
    return (x * x).sum()


def arguments():
    return Model(numbers(2), 0.7), numbers(2, seed=1)


def agree(use, f, backend, rtol=1e-6):
    got = use(functools.partial(f, xp=NAMED[backend].namespace), backend)
    wanted = use(functools.partial(f, xp=np), "eager")
    assert_close(got, wanted, backend, rtol, atol=rtol / 10)
    assert_same_types(got, wanted, backend)


@pytest.mark.parametrize("operator", [ut.value_and_grad, ut.value_and_jacobian, ut.hessian])
@pytest.mark.parametrize("argnums", [1, (-1, 0)])
def test_argnums_and_aux(other, operator, argnums):
    agree(lambda f, b: operator(f, argnums, True, backend=b)(*arguments()), loss_and_aux, other)


def test_products_with_aux(other):
    def use(f, backend):
        value, pullback, aux = ut.vjp(f, *arguments(), has_aux=True, backend=backend)
        return value, pullback(2), aux, ut.jvp(f, arguments(), arguments(), True, backend=backend)

    agree(use, loss_and_aux, other)


def test_jet(other):
    series = [[x] * (4 if other in TOOLS else 2) for x in arguments()]
    agree(lambda f, b: ut.jet(f, arguments(), series, backend=b), predict, other)


@pytest.mark.parametrize(
    "options",
    [{"argnums": (0, 1)}, {"argnums": 1, "weights": numbers(2, 3), "samples": 2, "rng": 0}],
)
def test_laplacian(other, options):
    use = lambda f, b: ut.laplacian(f, has_aux=True, **options, backend=b)(*arguments())
    agree(use, loss_and_aux, other)


@pytest.mark.parametrize("options", [{}, {"samples": 2, "rng": 0}])
def test_bilaplacian(options):
    agree(lambda f, b: ut.bilaplacian(f, 1, **options, backend=b)(*arguments()), predict, "torch")


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_sparse_matrices(other, mode):
    x, band = numbers(6), np.eye(5, 6) + np.eye(5, 6, 1)
    products = lambda x: x[1:] * x[:-1] ** 2
    for pattern in (True, band):
        found = ut.jacobian(products, mode=mode, sparse=pattern, backend=other)(x)
        assert found.format == "csr" and found.nnz == 10
        np.testing.assert_allclose(found.toarray(), ut.jacobian(products, backend="eager")(x))
    total = lambda x: products(x).sum()
    found = ut.hessian(total, sparse=np.eye(6) + np.eye(6, k=1), backend=other)(x)
    np.testing.assert_allclose(found.toarray(), ut.hessian(total, backend="eager")(x), atol=1e-6)
    with pytest.raises(ValueError, match="outside the pattern"):
        ut.jacobian(products, mode=mode, sparse=np.eye(5, 6), backend=other)(x)


def test_a_pattern_saves_passes():
    calls, x = [], numbers(100)
    ut.jacobian(lambda x: calls.append(0) or x**2, sparse=np.eye(100), backend="finite")(x)
    assert len(calls) < 10


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_each_row_of_a_pattern_is_judged_by_its_own_size(other, mode):
    scales = np.array([1e12, 1.0, 1.0])
    f = lambda x, scales: scales * x + x[1] * (scales == 1) * 1e-3
    with pytest.raises(ValueError, match="outside the pattern"):
        ut.jacobian(f, mode=mode, sparse=np.eye(3), backend=other)(np.ones(3), scales)


@pytest.mark.parametrize("backend", ["finite", FiniteDifferences(1e-4), "torch"])
def test_a_row_of_rounding_errors_is_no_missing_entry(backend):
    def f(x):
        return (x[1:] + x[:-1]) ** 3 + ((x[1:] + 0.3) * 0.7 - 0.7 * x[1:])

    x, band = np.array([0.0, 0.0, 0.0, 1.0, 2.0]), np.eye(4, 5) + np.eye(4, 5, 1)
    found = ut.jacobian(f, sparse=band, backend=backend)(x).toarray()
    np.testing.assert_allclose(found, band * [[0], [0], [3], [27]], atol=1e-6)


def rebinding(state):
    state["u"] = state["u"] * 2
    return state["u"].sum()


def test_vmap_refuses_changes_that_it_would_lose(other):
    state = {"u": np.ones((2, 2)), "log": []}
    for f, axes in [
        (rebinding, 0),
        (rebinding, ({"u": 0, "log": None},)),
        (lambda state: state["log"].append(0) or state["u"], 0),
    ]:
        with pytest.raises(ut.UnsupportedError, match="that is mapped"):
            ut.vmap(f, axes, backend=other)(state)
    with pytest.raises(ut.UnsupportedError if other in TOOLS else TypeError, match="Series"):
        ut.vmap(lambda x, y: x, backend=other)(np.ones(2), pd.Series([1.0, 2.0]))


def test_vmap_changes_what_is_shared_once_for_each_item(other):
    noisy = ut.vmap(lambda x, rng: x + rng.random(), (0, None), backend=other)
    if other == "jax":
        with pytest.raises(ut.UnsupportedError, match="all items share"):
            noisy(np.zeros(3), np.random.default_rng(0))
    else:
        found = noisy(np.zeros(3), np.random.default_rng(0))
        np.testing.assert_allclose(found, np.random.default_rng(0).random(3))


def test_vmap_keeps_masks_or_refuses_them(other):
    x = np.ma.array([[1.0, 2.0], [3.0, 4.0]], mask=[[False, True], [True, True]])
    mapped = ut.vmap(lambda row: (2 * row, row.sum()), 0, (1, 0), backend=other)
    if other in TOOLS:
        with pytest.raises(ut.UnsupportedError, match="MaskedArray"):
            mapped(x)
    else:
        assert [y.tolist() for y in mapped(x)] == [[[2, None], [None, None]], [1, None]]


def test_vmap(other):
    def use(f, backend):
        g = lambda model, x: f(model, x)
        axes = {"in_axes": (None, 1), "out_axes": {"y": 1, "norm": 0}}
        return ut.vmap(g, **axes, backend=backend)(arguments()[0], numbers(2, 3))

    agree(use, predict, other)


def test_jit(other):
    agree(lambda f, b: ut.jit(f, backend=b)(*arguments()), loss_and_aux, other)


def test_more_directions_than_one_pass_takes():
    x = numbers(300)
    for mode in ("forward", "reverse"):
        found = ut.jacobian(lambda x: x * x[0], mode=mode, backend="torch")(x)
        np.testing.assert_allclose(found, x[0] * np.eye(300) + np.outer(x, np.eye(300)[0]))


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_s_operators_nest_without_confusing_their_variables(tool):
    inner = lambda x: x * ut.grad(lambda y: x * y * y, backend=tool)(3.0)
    assert ut.value_and_grad(inner, backend=tool)(2.0) == (24.0, 24.0)
    slopes = ut.vmap(ut.grad(lambda x: x**3, backend=tool), backend=tool)(np.array([1.0, 2.0]))
    np.testing.assert_allclose(slopes, [3, 12])


def test_prepare_into_and_pickle(other):
    gradient, buffer = ut.grad(squares, backend=other), np.zeros(3)
    assert gradient.prepare(np.ones(3)) is gradient
    assert gradient.into(buffer, np.arange(3.0)) is buffer
    np.testing.assert_allclose(buffer, [0, 2, 4], atol=1e-9)
    copy = pickle.loads(pickle.dumps(ut.grad(squares, backend=NAMED[other])))
    np.testing.assert_allclose(copy(np.ones(3)), 2)


def test_prepare_compiles_what_second_order_leaves_to_an_engine(compilations):
    ut.grad(lambda x: x**5, backend=SecondOrder("finite", "native")).prepare(1.0)
    assert len(compilations) == 1


def test_a_pullback_outlives_changes_to_its_inputs(other):
    x, w = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    value, pullback = ut.vjp(functools.partial(lambda w, x: w * x * x, w), x, backend=other)
    x[:], w[:], value[:] = 0, 0, 0
    np.testing.assert_allclose(pullback(np.ones(2))[0], [6, 16])


@pytest.mark.parametrize("backend", ["finite", "complex", "torch"])
@pytest.mark.parametrize("operator", [ut.grad, ut.jacobian, ut.hessian])
def test_writes_happen_once(backend, operator):
    def step(x, u, log):
        u[0] += 1
        log.append(len(log))
        return (x * x * u).sum()

    u, log = np.ones(2), []
    found = operator(step, backend=backend)(np.ones(2), u, log)
    np.testing.assert_allclose(np.diag(found) if found.ndim == 2 else found, [4, 2])
    assert u.tolist() == [2, 1] and log == [0]


@pytest.mark.parametrize("backend", ["finite", "torch"])
def test_the_user_s_exception_arrives_after_its_writes(backend):
    def fails(x):
        x[0] = 5.0
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        ut.grad(fails, backend=backend)(x := np.ones(2))
    assert x[0] == 5


@pytest.mark.parametrize("backend", ["finite", "complex", "torch"])
def test_writes_to_shared_memory_are_refused(backend):
    def f(x, y):
        x *= 2
        return (x * y).sum()

    x = numbers(3)
    np.testing.assert_allclose(ut.grad(lambda x, y: (x * y).sum(), backend=backend)(x, x), x)
    with pytest.raises(ut.UnsupportedError, match=r"share memory|given twice"):
        ut.grad(f, backend=backend)(x, x[:])


def test_labels_and_cycles_under_finite_differences():
    node = Model(pd.Series([1.0, 2.0], ["a", "b"]), 3.0)
    node.owner = node
    found = ut.grad(lambda m: m.owner.gain * m.weights["b"] ** 2, backend="finite")(node)
    assert found.owner is found and found.gain == pytest.approx(4)
    assert found.weights.to_dict() == pytest.approx({"a": 0, "b": 12})


@pytest.mark.parametrize(
    "use, error, message",
    [
        (lambda: ut.grad(squares, backend="tensorflow"), ValueError, "'finite'.*'tensorflow'"),
        (lambda: ut.grad(squares, backend=Jax), TypeError, r"write Jax\(\)"),
        (lambda: ut.grad(squares, backend=object()), TypeError, "pushforward or pullback"),
        (lambda: ut.grad(squares, backend="jax", debug=True), ValueError, "debug"),
        (lambda: ut.grad(squares, backend="finite", memory_limit=9), ValueError, "memory_limit"),
        (lambda: ut.grad(3, backend="finite"), TypeError, "expected a function"),
        (lambda: SecondOrder("jax", "torch"), ValueError, "one tool for both"),
        (lambda: SecondOrder("complex", "auto"), ValueError, "one tool for both"),
        (lambda: FiniteDifferences(step=0), ValueError, "positive"),
        (lambda: Jax("both"), ValueError, "mode"),
        (lambda: ut.grad(squares, backend="torch")(np.arange(3)), TypeError, "holds a float"),
        (lambda: ut.grad(abs, backend="torch")(np.ones(3)), TypeError, "one real number"),
        (lambda: ut.grad(abs, has_aux=True, backend="finite")(1.0), TypeError, "a pair"),
        (
            lambda: ut.jvp(squares, (np.ones(3),), (np.ones(2),), backend="autograd"),
            TypeError,
            r"tangents\[0\] must be a real array of shape \(3,\)",
        ),
        (
            lambda: ut.grad(squares, backend="torch")(NAMED["torch"].asarray(np.ones(2))),
            TypeError,
            "take NumPy values",
        ),
        (
            lambda: ut.jet(abs, (1.0,), ([1.0] * 3,), backend="finite"),
            ut.UnsupportedError,
            "order 3",
        ),
        (
            lambda: ut.jacobian(lambda z: z * z, backend="torch")(1j),
            ut.UnsupportedError,
            "holomorphic",
        ),
    ],
)
def test_bad_input(use, error, message):
    with pytest.raises(error, match=message):
        use()


def test_no_optional_package_is_imported_until_it_is_used():
    code = (
        "import sys, undertow.testing, undertow.backends as b\n"
        "b.Jax(), b.Torch(), b.Autograd(), b.SecondOrder('finite', 'complex')\n"
        "undertow.grad(abs, backend='finite')(1.0)\n"
        "assert not {'jax', 'torch', 'autograd', 'scipy.sparse'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

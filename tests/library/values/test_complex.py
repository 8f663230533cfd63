import cmath

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.library.values.checking import check_scalar, check_value
from tests.support import check, concretely, in_parts, numbers

Z = numbers(4) + 1j * (numbers(4, seed=1) - 1)
both_captures = pytest.mark.parametrize("capture", [lambda f: f, concretely], ids=["staged", "run"])


@both_captures
@pytest.mark.parametrize(
    "z", [1 + 2j, np.complex128(1 + 2j), np.complex64(1 + 2j), np.array(1 + 2j), Z.astype("c8")]
)
def test_a_gradient_has_the_type_of_its_primal_and_points_uphill(z, capture):
    gradient = ut.grad(capture(lambda z: np.sum(z.real**2 + 3 * z.imag)))(z)
    assert (type(gradient), np.result_type(gradient)) == (type(z), np.result_type(z))
    assert_allclose(gradient, 2 * z.real + 3j)


@both_captures
def test_a_holomorphic_function_in_both_modes(capture):
    value, tangent = ut.jvp(capture(lambda z: np.sin(z)), (Z,), (Z[::-1],))
    assert_allclose(value, np.sin(Z))
    assert_allclose(tangent, np.cos(Z) * Z[::-1])
    _, pullback = ut.vjp(capture(lambda z: np.sin(z)), Z)
    assert_allclose(pullback(Z)[0], np.cos(Z).conj() * Z)


@pytest.mark.parametrize("name", "sqrt log arcsin arccos arctanh arccosh arcsinh arctan".split())
def test_both_sides_of_the_branch_cuts(name):
    on_cuts = [(x, y) for x in (2.0, -2.0, 0.5, -0.5) for y in (0.0, -0.0)]
    z = np.array([complex(*p) for pair in on_cuts for p in (pair, pair[::-1])])
    function = getattr(np, name)
    value, slope = ut.jvp(lambda z: function(z), (z,), (np.ones_like(z),), backend="eager")
    assert_allclose(value, function(z), atol=1e-15)
    outwards = np.where(z.imag == 0, 1j * np.copysign(1, z.imag), np.copysign(1, z.real))
    near, far = (function(z + h * outwards) for h in (1e-6, 2e-6))
    assert_allclose(slope, (far - near) / (1e-6 * outwards), rtol=1e-4)


def test_very_large_and_very_small_numbers():
    z = np.array([1e200 + 2e200j, 1e-200 - 3e-200j, 0j])
    functions = [np.abs, np.sqrt, np.log1p, np.arcsin, lambda z: (z + 1) / (z - 2), np.sign]
    results = ut.jit(
        lambda z: [f(z) for f in functions] + [np.tanh(z.real + 1j)], backend="native"
    )(z)
    for ours, theirs in zip(results, [f(z) for f in functions] + [np.tanh(z.real + 1j)]):
        assert_allclose(ours, theirs, rtol=1e-12, atol=1e-199)


def views(z):
    grid = np.concatenate([z, z**2]).reshape(2, 4)
    row, corner = grid[1], grid.T[1:3, ::-1]
    row *= z[0]
    corner.imag += z.real[:2]
    grid.ravel()[[0, 7]] = z[1]
    grid[np.abs(grid) > 1.8] = 2j
    np.add.at(row, [1, 1], z[2:])
    return np.sum(grid * np.arange(1, 5)).imag + np.abs(grid).sum()


def carried(z):
    total, history = 0, []
    for k in range(25):
        z = z / (1 + 0.1j * k) if z[0].imag > 0 else z * np.exp(0.4j)
        for item in z:
            total += item**2
        history.append(total)
    return abs(total) + np.array(history).imag.sum() + np.sum(history).real


def python_numbers(z):
    w = complex(z[0])
    assert type(w) is complex and isinstance(w.real, float) and np.iscomplexobj(z)
    return cmath.phase(w**w / (w.conjugate() + 2)) + (2**w).real + abs(w) + z.tolist()[1].imag


def single_precision_stays(z):
    assert (z.astype("complex64") * 1j + 2.0).dtype == np.complex64
    assert (z.real.astype("f4") * 1j).dtype == np.complex64
    return np.polyval([1, 2j, 3], z).real.sum() + np.sum(z ** np.arange(4)).imag


@pytest.mark.parametrize("f", [views, carried, python_numbers, single_precision_stays])
def test_programs(f):
    check_scalar(f, Z)


@both_captures
def test_writes_reach_arguments_and_outside_state(capture):
    class State:
        def __init__(self):
            self.field, self.phase = np.asfortranarray(np.outer(Z, Z[:2])), 1j

    def f(c, state):
        state.field[1:] *= c * state.phase
        state.phase = state.phase * cmath.exp(1j * c)
        return state.field.real.sum()

    ours, theirs = State(), State()
    for _ in range(2):
        expected = (theirs.field[1:] * theirs.phase).real.sum()
        f(0.7, theirs)
        assert_allclose(ut.grad(capture(f))(0.7, ours), expected)
        assert_allclose(ours.field, theirs.field)
        assert type(ours.phase) is complex
        assert_allclose(ours.phase, theirs.phase)


def test_a_changing_complex_constant_needs_no_new_program(compilations):
    gradient = ut.grad(lambda x, c: (x * c).imag, backend="native")
    assert [gradient(1.0, c) for c in (1j, 2j, 3j)] == [1, 2, 3]
    assert len(compilations) == 1


def test_python_raises_what_it_would(backend):
    with pytest.raises(ZeroDivisionError):
        ut.grad(lambda x: abs(1 / complex(x, 0)), backend=backend)(0.0)
    with pytest.raises(ValueError, match="math domain error"):
        ut.grad(lambda x: cmath.log(x).real, backend=backend)(0.0)
    with pytest.raises(TypeError, match="one real number"):
        ut.grad(lambda x: x * 1j, backend=backend)(1.0)


def test_a_function_with_no_complex_overlay_is_refused():
    with pytest.raises(ut.UnsupportedError):
        ut.grad(lambda z: np.linalg.qr(np.outer(z, z))[1].real.sum())(Z)


def test_stop_gradient(backend):
    gradient = ut.grad(lambda z: np.sum(z * ut.stop_gradient(z)).real, backend=backend)
    assert_allclose(gradient(Z), Z.conj())


def test_identity_after_a_branch():
    def f(z):
        w = 2 * z if z[0].real > 5 else z
        return np.abs(z).sum() * (2 if w is z else 1)

    check_scalar(f, Z, stages=False)


def test_identity_after_a_compiled_loop(backend):
    def doubled_while_large(z):
        for _ in range(40):
            if z[0].real > 5:
                z = 2 * z
        return z

    def f(z):
        return np.abs(z).sum() * (2 if doubled_while_large(z) is z else 1)

    assert ut.jit(doubled_while_large, backend=backend)(Z) is Z
    assert_allclose(ut.grad(in_parts(f))(Z), 2 * Z / abs(Z))


def writes_through_results(z):
    a, b = np.outer(z, z), np.outer(z, z)
    np.einsum("ii->i", a)[:] = 0
    np.linalg.matrix_power(b, 1)[0] = 0
    return a, b


def follows_options(z):
    grid = z.reshape(2, 2, order="f")
    filled = np.full(2, z.astype("c8")[0], order="F")
    return grid, grid.ravel("f"), filled, np.fft.fftn(grid, (2, 4, 3), (0, 0, 1))


def divides_by_zero(z):
    return (np.where(np.isinf(1 / (z - z[0])), 0, z),)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("f", [writes_through_results, follows_options, divides_by_zero])
def test_values_are_numpys(f):
    check_value(f, Z)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_a_real_array_does_not_become_complex_by_insertion():
    with pytest.raises(ut.UnsupportedError):
        ut.grad(lambda z: np.abs(np.insert(z.real, 1, z[0])).sum())(Z)


def test_a_python_complex_cannot_be_stored_in_a_real_array():
    def f(x):
        x[0] = complex(x[0], 1)
        return x.sum()

    with pytest.raises(TypeError, match="complex"):
        ut.grad(f)(np.ones(2))


def test_the_order_of_a_norm_has_a_derivative_at_two():
    check(concretely(lambda p: np.linalg.norm(Z, p)), 2.0, backend="eager")


def test_curvature_of_a_polynomial_at_zero():
    curvature = ut.hessian(lambda x: np.sum((x + 0j) ** np.arange(4)).real, backend="eager")
    assert curvature(0.0) == 2

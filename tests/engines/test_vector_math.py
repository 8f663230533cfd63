"""The inline elementary functions, against mpmath and the C library's special values."""

import itertools
import re

import mpmath
import numpy as np
import pytest
import scipy.special

import undertow as ut
from undertow.engines.cpu import jit

COUNT = 400  # random arguments in each range
NUMBERS = itertools.count()
UNARY = ["exp", "expm1", "tanh", "erf", "log", "log1p", "sin", "cos"]
TAILS = {
    "erfc": mpmath.erfc,
    "erfcx": lambda x: mpmath.erfc(x) * mpmath.exp(mpmath.mpf(x) ** 2),
    "ndtr": mpmath.ncdf,
    "log_ndtr": lambda x: mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x)),
}
EXACT = TAILS | {"arctan": mpmath.atan, "arctan2": mpmath.atan2}
EXACT |= {"gammaln": mpmath.loggamma, "digamma": mpmath.digamma}
ALL = [*UNARY, *EXACT, "tan", "sinh", "cosh", "hypot", "power"]


@pytest.fixture(params=[np.float64, np.float32])
def dtype(request):
    return request.param


@pytest.fixture(params=["this processor", "no fused multiply-add"])
def processor(request, monkeypatch):
    if request.param != "this processor":
        monkeypatch.setattr(jit, "has_fused_multiply_add", lambda: False)


def ufunc(name):
    return getattr(np, name, None) or getattr(scipy.special, name)


def compiled(name):
    function = ufunc(name)
    caller = (lambda x, y: function(x, y)) if function.nin == 2 else (lambda x: function(x))
    # Equal code would share what an earlier test compiled, perhaps for another processor.
    caller.__code__ = caller.__code__.replace(co_name=f"caller{next(NUMBERS)}")
    return ut.jit(caller, backend="native")


def any_size(random, dtype, count=COUNT):
    info = np.finfo(dtype)
    return np.exp2(random.uniform(info.minexp - info.nmant, info.maxexp - 1e-3, count))


def with_neighbours(points, dtype):
    points = np.asarray(points, dtype)
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


def arguments(name, dtype, count=COUNT):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    overflow, underflow = np.log(float(info.max)), np.log(float(info.smallest_subnormal))
    sizes = [any_size(random, dtype, count), np.exp2(random.uniform(-60, 0, count))]
    sizes += [random.uniform(0, end, count) for end in (0.6, 2, 45, -underflow)]
    if name in ("sin", "cos", "tan"):
        turns = np.concatenate([np.arange(1, 60), random.integers(1, 2**21, count)])
        sizes += [random.uniform(0, 4e6, count), with_neighbours(turns * np.pi / 2, dtype)]
    else:
        edges = [overflow, -underflow, -np.log(info.tiny), 1, 2**0.5, 0.5**0.5, info.max / 1.2]
        sizes += [with_neighbours([*edges, *(np.arange(1, 120) * np.log(2) / 4)], dtype)]
        sizes += [1 + sizes[1], 1 - sizes[1]]
    x = np.concatenate(sizes).astype(dtype)
    x = np.concatenate([x, -x])
    return x[x > {"log": 0, "log1p": -1}.get(name, -np.inf)]


def power_arguments(dtype, count=COUNT):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    near_one = 1 + random.uniform(-1, 1, count) * np.exp2(random.uniform(-info.nmant, 0, count))
    x = np.concatenate([any_size(random, dtype, count), random.uniform(0.5, 2, count), near_one])
    x = x.astype(dtype)
    x = x[(x != 1) & (x != 0)]
    reach = 1.05 * np.log(float(info.smallest_subnormal))
    extreme = random.uniform(reach, -reach, x.size) / np.log(x)
    y = [extreme, random.uniform(-4, 4, x.size), np.rint(extreme)]
    return np.concatenate([x, x, -x]), np.concatenate(y).astype(dtype)


def error_in_ulps(found, exact, info):
    if abs(exact) > float(info.max) and found == float(mpmath.sign(exact)) * np.inf:
        return 0.0
    exponent = max(mpmath.frexp(exact)[1] - 1, info.minexp) if exact else info.minexp
    return float(mpmath.ldexp(abs(found - exact), info.nmant - exponent))


def assert_within(ulps, name, *operands):
    results, info = compiled(name)(*operands), np.finfo(operands[0].dtype)
    assert results.dtype == operands[0].dtype
    with mpmath.workprec(120):
        for found, *point in zip(results.tolist(), *(x.tolist() for x in operands)):
            if name in (
                "exp",
                "expm1",
                "tanh",
                "sinh",
                "cosh",
                "erf",
            ):  # mpmath is slow far beyond the overflow
                point = [min(max(point[0], -1e4), 1e4)]
            exact = (EXACT.get(name) or getattr(mpmath, name))(*point)
            assert error_in_ulps(found, exact, info) <= ulps, (point, found)


@pytest.mark.parametrize("name", UNARY)
def test_within_two_ulps(name, dtype, processor):
    assert_within(2, name, arguments(name, dtype))


@pytest.mark.parametrize("name", ["tan", "arctan", "arctan2", "sinh", "cosh"])
def test_within_four_ulps(name, dtype, processor):
    x = arguments(name, dtype, 100)
    x = x[x != 0]
    assert_within(4, name, *[x, np.random.default_rng(1).permutation(x)][: ufunc(name).nin])


@pytest.mark.parametrize("name", ["gammaln", "digamma"])
def test_the_gamma_functions_are_within_eight_ulps(name, dtype, processor):
    random = np.random.default_rng(0)
    steps = with_neighbours([*np.arange(0.5, 10, 0.5), 1.4616321449683623], dtype)
    x = np.concatenate([steps, random.uniform(0, 12, 1000), np.exp(random.uniform(-60, 60, 200))])
    assert_within(8, name, x.astype(dtype))
    others = np.array([-1e10, -7.5, -2.0, -0.3, 0.0, 1e-310, 1e305, np.inf, -np.inf, np.nan] * 3)
    np.testing.assert_array_equal(compiled(name)(others), ufunc(name)(others))


@pytest.mark.parametrize("exponent", [-2.5, -1.5, -0.5, 1.5, 2.5])
def test_a_power_of_halves_is_taken_by_a_root(exponent, dtype):
    edges = [0.0, -0.0, -2.0, np.inf, -np.inf, np.nan, 4.0]
    x = np.concatenate([edges, any_size(np.random.default_rng(0), dtype)]).astype(dtype)
    with np.errstate(all="ignore"):
        found, info = ut.jit(lambda x: x**exponent, backend="native")(x), np.finfo(dtype)
        np.testing.assert_allclose(found, x**exponent, 4 * info.eps, 4 * info.smallest_subnormal)
    assert not np.signbit(found[:2]).any()


@pytest.mark.parametrize("name", TAILS)
def test_normal_tails_are_within_eight_ulps(name, dtype):
    if not jit.has_fused_multiply_add():
        pytest.skip("a rounded square costs digits far out, as it does in SciPy")
    x = arguments(name, dtype, 100)
    assert_within(8, name, x[(abs(x) < 1e4) & (x > (-26 if name == "erfcx" else -1e4))])


def test_hypot_is_within_two_ulps(dtype, processor):
    x = arguments("hypot", dtype, 100)
    assert_within(
        2, "hypot", np.tile(x, 2), np.append(np.random.default_rng(1).permutation(x), x / 3)
    )


def test_power_is_within_one_ulp(dtype, processor):
    assert_within(1, "power", *power_arguments(dtype))


def test_representable_powers_are_exact(dtype, processor):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(x, y, x**y) for x in range(-300, 300) for y in range(54) if abs(x**y) <= limit]
    cases += [(x * x, y / 2, x**y) for x in range(1, 200) for y in (1, 3)]
    x, y, expected = np.array(cases, dtype).T.copy()
    np.testing.assert_array_equal(compiled("power")(x, y), expected)


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 2.5, 1e30, info.max, np.inf]
    return np.array([np.nan, *sizes, *(-np.array(sizes, dtype))], dtype)


def assert_same_kind(found, expected, ulps):
    """NaN, infinities and zeros match exactly, signs included."""
    is_ordinary = np.isfinite(expected) & (expected != 0)
    np.testing.assert_array_equal(found[~is_ordinary], expected[~is_ordinary])
    np.testing.assert_array_max_ulp(found[is_ordinary], expected[is_ordinary], ulps)
    has_sign = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[has_sign]), np.signbit(expected[has_sign]))


@pytest.mark.parametrize("name", ALL)
def test_special_values(name, dtype, processor):
    function, widest = ufunc(name), np.longdouble if hasattr(np, name) else np.float64
    points = list(itertools.product(special_values(dtype), repeat=function.nin))
    operands = np.tile(np.array(points).T, 7)  # each meets vector code and the loop's remainder
    with np.errstate(all="ignore"):
        expected = function(*operands.astype(widest)).astype(dtype)
    assert_same_kind(
        compiled(name)(*operands), expected, ulps=2 if name in (*UNARY, "power") else 12
    )


@pytest.mark.parametrize("name", ["remainder", "fmod", "floor_divide"])
def test_division_with_remainder_is_exact(name, dtype, processor):
    random = np.random.default_rng(0)
    divisors = (random.normal(size=3000) * np.exp2(random.integers(-9, 9, 3000))).astype(dtype)
    whole = np.rint(np.exp2(random.uniform(-2, 60, 1000)))
    multiples = with_neighbours(divisors[:1000] * whole, dtype)
    pairs = [
        np.array(list(itertools.product(special_values(dtype), repeat=2))).T,
        [multiples, np.tile(divisors[:1000], 3)],
        [-multiples, np.tile(divisors[:1000], 3)],
        [random.normal(size=3000) * 50, divisors],
        [any_size(random, dtype), -any_size(random, dtype)],
    ]
    a, b = np.concatenate(pairs, axis=1).astype(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(a, b)
    assert_same_kind(compiled(name)(a, b), expected, ulps=0)


@pytest.mark.parametrize("name", ALL)
def test_loops_are_vectorised(name, dtype, monkeypatch):
    if name == "power" and not jit.has_fused_multiply_add():
        pytest.skip("the C library computes powers on this processor")
    texts, load = [], jit.compile_text
    monkeypatch.setattr(
        jit, "compile_text", lambda text, *rest: texts.append(text) or load(text, *rest)
    )
    compiled(name)(*[np.ones(1000, dtype)] * ufunc(name).nin)
    code = str(jit.optimised(texts[0]))
    assert re.search(r"fmul <\d+ x (double|float)>", code)
    assert not re.search(rf"@llvm\.{name[:3]}\.", code)
    assert "@or." not in re.sub(r"define .*|call .*\.each\(.*\n +br ", "", code), "not rare"

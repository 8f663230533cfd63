"""Every overlay against the real function, on its docstring's examples and at their edges."""

import collections
import copy
import dataclasses
import functools
import re

import numpy as np
import pytest
from scipy import linalg, signal, sparse, special

import undertow as ut
from tests.library import docstring_examples as examples
from tests.library.registered import all_entries, label
from undertow.runtime import dispatch
from undertow.tracing.registry import REGISTRY

pytestmark = pytest.mark.filterwarnings("ignore")

# Solvers, trees and random draws run the real function for their values, and are not among these.
# Nor are the kernels that only a distribution calls: test_families.py has its edges.
ENTRIES = {
    target: entry
    for target, entry in sorted(all_entries().items(), key=lambda item: label(item[0]))
    if label(target).startswith(("numpy.", "scipy.", "math.", "cmath."))
    and not label(target).startswith(("numpy.random.", "scipy.optimize.", "scipy.integrate."))
    and not re.match(r"scipy\.(special\._|spatial\.c?KDTree)", label(target))
    and not re.fullmatch(r"scipy\.sparse\.linalg\.(?!sp|factorized)\w+", label(target))
}
# One in five, but for the simulations, which take thousands of steps.
QUICK = [x for x in list(ENTRIES)[::5] if x not in (signal.lsim, signal.step, signal.impulse)]
# Whether a sum that overflows is NaN or infinite depends on how its terms are ordered and fused.
IN_BLAS = (np.dot, np.ndarray.dot, np.inner, np.matmul, np.linalg.qr, signal.correlate)
IN_BLAS += (np.einsum,)
# What elimination leaves finite beside a pivot of NaN differs from one LAPACK to the next.
ELIMINATING = (np.linalg.solve, np.linalg.inv, np.linalg.slogdet)

# Functions with an example in a form that is not supported, whatever its numbers are.
UNSUPPORTED_FORMS = {
    "a complex argument": """numpy.linalg.cholesky
        scipy.linalg.cholesky scipy.linalg.solveh_banded scipy.linalg.toeplitz
        scipy.special.gamma
        scipy.special.loggamma scipy.special.psi scipy.special.spence scipy.special.spherical_jn
        scipy.special.spherical_yn scipy.special.wrightomega scipy.special.zeta""",
    "complex eigenvalues": "numpy.poly numpy.roots scipy.signal.impulse",
    "bytes or layout": """numpy.array numpy.ndarray numpy.ndarray.ravel numpy.ndarray.setflags
        numpy.ndarray.view numpy.ravel""",
    "an option": """numpy.arange numpy.histogram_bin_edges numpy.ndarray.astype numpy.unique
        numpy.isneginf numpy.isposinf numpy.nditer numpy.trim_zeros
        scipy.linalg.eig scipy.linalg.eigvals
        scipy.linalg.eigh scipy.linalg.lu scipy.linalg.qr scipy.ndimage.convolve
        scipy.signal.filtfilt scipy.sparse.linalg.spsolve scipy.stats.yeojohnson""",
    "a fit": "scipy.interpolate.UnivariateSpline.__call__",
}
# Why a call may be refused at some numbers: there is no derivative, or no meaning.
NO_DERIVATIVE = re.compile(
    "repeated|Singular matrix|singular or indefinite|special case|is complex|complex eigenvalues"
    "|denominator|must increase|math domain error|edge of the function's domain|Riccati"
    r"|numpy\.interp .*ordinary range"  # knots that coincide are out of order close by
)


def staged(function, then, arguments):
    result = function(*arguments[0], **arguments[1])
    if then is not None:
        result = getattr(result, then)(*arguments[2], **arguments[3])
    return result.toarray() if hasattr(result, "tocsr") else result, arguments


def traced(function, then, arguments):
    eval("0")  # which cannot be staged
    return staged(function, then, arguments)


def plainly(example, arguments):
    return staged(example.function, example.then, arguments)


def compiled(example, arguments):
    return ut.jit(functools.partial(staged, example.function, example.then))(arguments)


def differentiated(program, example, arguments):
    """By every float in the arguments. With none, they are traced all the same."""
    f, x = functools.partial(program, example.function, example.then), arguments
    if examples.has_parameters(example.function) and arguments[0]:
        whole, (*parameters, x), options = f, *arguments
        f = lambda x: whole(((*parameters, x), options))
    if not examples.floats_in(x):
        return ut.jit(f, backend="eager")(x)
    vector, unravel = ut.ravel(ut.zero_tangent(x))
    return ut.jvp(f, (x,), (unravel(vector + 1),), backend="eager")[0]


WAYS = {
    "staged": functools.partial(differentiated, staged),
    "traced": functools.partial(differentiated, traced),
    "compiled": compiled,
}


def outcome(way, example, arguments):
    """The result and the arguments afterwards, or the exception."""
    try:
        return settled(example, *way(example, copy.deepcopy(arguments)))
    except Exception as error:
        return error


def settled(example, result, arguments):
    """Without what NumPy's manual leaves open."""
    function, (args, options) = example.function, arguments[:2]
    if function in (np.empty, np.empty_like, np.ndarray):
        return np.zeros_like(result), arguments
    if function is linalg.logm:  # it is complex where rounding errors happen to be large
        return np.real_if_close(result, 1e-5), arguments
    if function is linalg.eigh and type(result) is tuple and not np.any(args[0]):
        return result[0], arguments  # every vector is an eigenvector
    if options.get("overwrite_input"):
        return result, ()
    if function.__name__ in ("partition", "argpartition"):  # the order on either side
        rest = dict(zip(("a", "kth", "axis"), args), **options)
        found = args[0] if result is None else result
        axis = rest.get("axis", -1)
        if function.__name__ == "argpartition":
            found = np.take_along_axis(np.asarray(args[0]), found, axis)
        return np.take(found, rest["kth"] if found.size else [], axis), np.sort(found, axis)
    return result, arguments


def parts(x, path=""):
    if sparse.issparse(x):
        yield path, np.asarray(x.toarray())
    elif isinstance(x, tuple | list | dict):
        for key, item in x.items() if isinstance(x, dict) else enumerate(x):
            yield from parts(item, f"{path}[{key!r}]")
    elif isinstance(x, np.ndarray | np.generic | int | float | complex | str):
        yield path, np.asarray(x)


def form(result):
    return [(path, x.shape, x.dtype) for path, x in parts(result)]


def neighbours(example, arguments):
    return (outcome(plainly, example, x) for x in examples.rounded_differently(example, arguments))


def disagreement(example, arguments, ours, theirs, sums_differ):
    if isinstance(theirs, np.linalg.LinAlgError) and not isinstance(ours, Exception):
        if not all(isinstance(x, Exception) for x in neighbours(example, arguments)):
            return None  # rounding decides whether the matrix is singular
    if isinstance(theirs, Exception) or isinstance(ours, Exception):
        return None if type(ours) is type(theirs) else f"{ours!r} for {theirs!r}"
    if form(ours) != form(theirs):
        return f"{form(ours)} for {form(theirs)}"
    if example.function in ELIMINATING and has_nan(ours[0]) and has_nan(theirs[0]):
        return None
    for (path, x), (_, y) in zip(parts(ours), parts(theirs)):
        is_inexact = y.dtype.kind in "fc"
        if not np.array_equal(x, y, equal_nan=is_inexact):
            if not (is_inexact and is_close(example, arguments, path, x, y, sums_differ)):
                return f"{path} is {x!r} for {y!r}"
    return None


def has_nan(result):
    return any(np.isnan(x).any() for _, x in parts(result))


def has_same_infinities(example, ours, theirs, sums_differ):
    is_real = ours.dtype.kind == "f"
    if not is_elementwise(example) and (sums_differ or not is_real):
        return not np.isfinite(ours).any()
    if is_real:
        return np.array_equal(ours, theirs, equal_nan=True)
    is_nan = np.isnan(theirs) & ~np.isinf(theirs)
    pairs = ((ours.real, theirs.real), (ours.imag, theirs.imag))
    return np.isnan(ours[is_nan]).all() and all(
        np.allclose(x[~is_nan], y[~is_nan], 1e-5, 0, equal_nan=True) for x, y in pairs
    )


def is_elementwise(example):
    function = example.function
    if isinstance(function, np.ufunc):
        return function.signature is None
    return getattr(function, "__module__", None) in ("math", "cmath")


def is_close(example, arguments, path, ours, theirs, sums_differ):
    """To rounding error, and to as much as the real function magnifies it."""
    finite = np.isfinite(theirs)
    if not has_same_infinities(example, ours[~finite], theirs[~finite], sums_differ):
        return False
    size = np.abs(theirs[finite]).astype(float)
    size = size if is_elementwise(example) else size.max(initial=0)
    dtypes = [theirs.dtype, *(x.dtype for _, x in parts(arguments) if x.dtype.kind in "fc")]
    is_single = any(np.finfo(dtype).bits < 64 for dtype in dtypes)
    allowed = (2e-5 if is_single else 1e-11) * size + np.finfo(theirs.dtype).tiny
    error = np.abs(ours[finite] - theirs[finite])
    if (error <= allowed).all():
        return True
    for nearby in neighbours(example, arguments):
        other = dict(parts(nearby)).get(path, theirs)
        if other.shape == theirs.shape:
            spread = np.nan_to_num(np.abs(other[finite] - theirs[finite]), posinf=0)
            spread = spread if is_elementwise(example) else spread.max(initial=0)
            allowed = np.maximum(allowed, 30 * spread)
    return (error <= allowed).all()


def examples_of(target):
    documented = examples.from_docstring(examples.documented_by(target))
    return documented + examples.from_cases(target, ENTRIES[target].cases)


def replay(example, way):
    """For each variant: its name, what undertow made of it, and how that differs, if it does."""

    def works(arguments):
        return not isinstance(outcome(plainly, example, arguments), Exception)

    dispatch._dispatcher.cache_clear()  # or it would tire of staging one function anew
    for name, arguments in examples.variants(example, works):
        theirs, ours = (outcome(x, example, arguments) for x in (plainly, way))
        sums_differ = example.function in IN_BLAS or (way is compiled and name == "times 1e+170")
        yield name, ours, disagreement(example, arguments, ours, theirs, sums_differ)


def faults(target, ways, most=None):
    found = []
    has_unsupported_form = any(label(target) in x.split() for x in UNSUPPORTED_FORMS.values())
    for example in examples_of(target)[:most]:
        for way in ways:
            unsupported = None
            for name, ours, difference in replay(example, WAYS[way]):
                if isinstance(ours, ut.UnsupportedError):
                    if has_unsupported_form and name in ("as written", "in floats"):
                        unsupported = ours
                    if unsupported or NO_DERIVATIVE.search(ours.cause):
                        continue
                if difference:
                    found.append(f"{example.source}, {name}, {way}: {difference}")
    return found


@pytest.mark.parametrize("target", QUICK, ids=label)
def test_a_share(target):
    assert not faults(target, ["staged"], most=1)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("target", ENTRIES, ids=label)
def test_all(target, way):
    assert not faults(target, [way])


def reached(targets, monkeypatch):
    """For each kind of variant, the overlays that ran on it and agreed with the real function."""
    chosen, choose, found = set(), REGISTRY.choose, collections.defaultdict(set)
    monkeypatch.setattr(REGISTRY, "choose", lambda f, *rest: chosen.add(f) or choose(f, *rest))
    for target in targets:
        for example in examples_of(target)[:2]:
            chosen.clear()  # one staging serves the variants that have its shapes and dtypes
            for name, _, difference in replay(example, WAYS["staged"]):
                if target in chosen and not difference:
                    found[name.partition(" in argument")[0]].add(target)
                    if not example.source.startswith("case"):
                        found["from a docstring"].add(target)
    return collections.Counter({name: len(targets) for name, targets in found.items()})


KINDS = ("as written", "a NaN", "inf", "-inf", "zeros", "float32", "times 1e+170", "times 1e-170")


@pytest.mark.parametrize(
    ("targets", "least"),
    [(QUICK[::8], 13), pytest.param(list(ENTRIES), 600, marks=pytest.mark.slow)],
    ids=["some", "all"],
)
def test_the_overlays_really_run(targets, least, monkeypatch):
    counts = reached(targets, monkeypatch)
    assert min(counts[kind] for kind in KINDS) >= least, counts
    assert min(counts["no rows"], counts["from a docstring"]) >= 0.75 * least, counts


def test_a_wrong_overlay_is_found(monkeypatch):
    careless = lambda x, axis=None, **options: np.log(np.sum(np.exp(x), axis))
    entry = dataclasses.replace(ENTRIES[special.logsumexp], function=careless)
    monkeypatch.setitem(REGISTRY.entries, special.logsumexp, entry)
    found = faults(special.logsumexp, ["staged"], most=1)
    assert any("times 1e+170" in x for x in found) and not any("as written" in x for x in found)


def test_no_example_reaches_outside():
    def owner():
        """
        >>> owner = lambda x: x
        >>> owner.__name__ = "owner"
        >>> owner(1.0)
        >>> owner(len("datasets.face()"))
        >>> owner(len("plt.show()"))
        """

    assert [x.source for x in examples.from_docstring(owner)] == ["owner(1.0)"]

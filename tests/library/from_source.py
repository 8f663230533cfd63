"""Cases for the NumPy functions that need no overlay: capture follows their own Python source."""

import numpy as np
from numpy import polynomial
from scipy.integrate import OdeSolver

from undertow.library.samples import (
    CUBE,
    INDICES,
    MATRIX,
    OTHER,
    RISING,
    SHORT,
    SQUARE,
    VECTOR,
    Expression,
    Unstaged,
)
from undertow.tracing.registry import Case

PAIR = SHORT[:2]

CASES = {
    "angle": [Case(VECTOR)],
    "apply_over_axes": [Case(np.sum, CUBE, (0, 2))],
    "asarray_chkfinite": [Case(VECTOR)],
    "c_": [Expression("target[a, 2 * a]", a=SHORT)],
    "dsplit": [Case(CUBE, 2)],
    "fromfunction": [Expression("target(lambda i, j: c * i + j, (2, 3))", c=0.3)],
    "geomspace": [Case(0.3, 7.1, 4)],
    "hsplit": [Case(MATRIX, [1])],
    "intersect1d": [Expression("target(a, a[1:3])", a=VECTOR)],
    "kaiser": [Case(5, 2.3)],
    "logspace": [Case(0.3, 1.1, 4, base=2.5)],
    "mgrid": [Expression("target[a:b:4j]", a=0.3, b=1.1)],
    "ogrid": [Expression("target[a:b:4j]", a=0.3, b=1.1)],
    "poly": [Case(SHORT)],
    "poly1d": [Expression("(target(c) * target(c).deriv() + 1)(x)", c=SHORT, x=VECTOR)],
    "polyadd": [Case(VECTOR, SHORT)],
    "polyder": [Case(VECTOR, 2)],
    "polydiv": [Case(VECTOR, SHORT)],
    "polyfit": [Case(RISING, VECTOR, 2), Case(RISING, VECTOR, 1, w=RISING)],
    "polyint": [Case(SHORT, k=0.3)],
    "polysub": [Case(SHORT, VECTOR)],
    "r_": [Expression("target[a, 1, b, a[:2]]", a=SHORT, b=0.3)],
    "real_if_close": [Case(VECTOR)],
    "require": [Case(MATRIX.T, float, ["C", "W"])],
    "rollaxis": [Case(CUBE, 2)],
    "roots": [Unstaged(np.poly([0.4, -1.3, 2.1]))],
    "row_stack": [Case([MATRIX, SHORT])],
    "setdiff1d": [Expression("target(a, a[1:3])", a=VECTOR)],
    "setxor1d": [Case(VECTOR, SHORT)],
    "tril_indices_from": [Case(SQUARE)],
    "triu_indices_from": [Case(SQUARE, 1)],
    "union1d": [Case(VECTOR, INDICES)],
    "unique_all": [Case(VECTOR)],
    "unique_counts": [Case(VECTOR)],
    "unique_inverse": [Case(VECTOR)],
    "unique_values": [Expression("np.sort(target(a))", a=VECTOR)],
    "vsplit": [Case(MATRIX, 2)],
}
FROM_SOURCE = {
    f"numpy.{name}": (getattr(np, name), cases)
    for name, cases in CASES.items()
    if hasattr(np, name)
}

# By the name's ending, as every family of polynomials has the same functions.
SERIES_CASES = {
    "add": Case(SHORT, VECTOR),
    "companion": Case(VECTOR),
    "der": Case(VECTOR, 2, 0.7),
    "div": Case(SHORT, PAIR),
    "fit": Case(RISING, VECTOR, 2),
    "fromroots": Case(PAIR),
    "grid2d": Case(PAIR, SHORT, MATRIX),
    "grid3d": Case(PAIR, 0.3, PAIR, CUBE[:, :2, :2]),
    "int": Case(SHORT, k=0.3, lbnd=0.7),
    "interpolate": Expression("target(lambda x, c: np.exp(c * x), 3, (c,))", c=0.3),
    "line": Case(0.3, 0.7),
    "mul": Case(SHORT, PAIR),
    "mulx": Case(SHORT),
    "pow": Case(PAIR, 2),
    "roots": Case(np.array([0.13, -1.21, 0.07, 2.82])),
    "sub": Case(VECTOR, SHORT),
    "trim": Case(VECTOR),
    "val": Case(OTHER, VECTOR),
    "val2d": Case(VECTOR, OTHER, MATRIX),
    "val3d": Case(0.3, 0.7, -0.4, CUBE[:, :2, :2]),
    "valfromroots": Case(OTHER, SHORT),
    "valnd": Case((VECTOR, OTHER), MATRIX),
    "vander": Case(VECTOR, 3),
    "vander2d": Case(VECTOR, OTHER, (1, 2)),
    "vander3d": Case(VECTOR, OTHER, RISING, (1, 2, 1)),
    "weight": Case(RISING / 3),
    "2poly": Case(VECTOR),
}
FAMILIES = {
    "poly": polynomial.polynomial,
    "cheb": polynomial.chebyshev,
    "leg": polynomial.legendre,
    "herm": polynomial.hermite,
    "herme": polynomial.hermite_e,
    "lag": polynomial.laguerre,
}
for prefix, module in FAMILIES.items():
    named = {prefix + ending: case for ending, case in SERIES_CASES.items()}
    for name, case in {**named, f"poly2{prefix}": Case(SHORT)}.items():
        if name in module.__all__:
            FROM_SOURCE[f"{module.__name__}.{name}"] = getattr(module, name), [case]
for name in ("Polynomial", "Chebyshev", "Legendre", "Hermite", "HermiteE", "Laguerre"):
    FROM_SOURCE[f"numpy.polynomial.{name}"] = (
        getattr(polynomial, name),
        [
            Expression("(target(c, domain=[0, 3]).deriv() * 2)(x)", c=VECTOR, x=RISING),
            Expression("target.fit(x, y, 2)(0.4)", x=RISING, y=VECTOR),
        ],
    )
for name, case in {
    "as_series": Case([SHORT, VECTOR]),
    "getdomain": Case(VECTOR),
    "mapdomain": Case(VECTOR, PAIR, (0, 1)),
    "mapparms": Case(PAIR, (0, 1)),
    "trimcoef": Case(VECTOR),
}.items():
    FROM_SOURCE[f"numpy.polynomial.polyutils.{name}"] = getattr(polynomial.polyutils, name), [case]

# NumPy's scalar types and questions about types share their overlays with Python's builtins.
CONVERSIONS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()
TYPE_QUESTIONS = "iscomplexobj isrealobj isscalar iterable result_type".split()
for name in CONVERSIONS + TYPE_QUESTIONS:
    FROM_SOURCE[f"numpy.{name}"] = getattr(np, name), [Case(2.3), Case(RISING)]


class Euler(OdeSolver):
    def _step_impl(self):
        self.t, self.y = self.t + 0.5, self.y + 0.5 * self.fun(self.t, self.y)
        return True, None


def stepped(step, k):
    solver = Euler(lambda t, y: -k * y, 0, np.array([k]), 1, False)
    step(solver)
    return solver.y


FROM_SOURCE["OdeSolver.step"] = OdeSolver.step, [Expression("f(target, k)", f=stepped, k=0.7)]

"""`scipy.linalg` on complex matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from undertow.capture.registry import Case
from undertow.capture.tracers import dispatch, require
from undertow.library.complex import linalg
from undertow.library.complex.samples import MATRIX, SQUARE
from undertow.library.complex.tracers import COMPLEX, to_complex


def _finite(x: Any, check_finite: bool) -> Any:
    z = to_complex(x)
    if check_finite:
        require(np.all(np.isfinite(z)), ValueError, "array must not contain infs or NaNs")
    return z


@COMPLEX.overlay(scipy.linalg.solve, cases=[Case(SQUARE, MATRIX[0])])
def solve(a: Any, b: Any, *, check_finite: bool = True) -> Any:
    return linalg.solve(_finite(a, check_finite), _finite(b, check_finite))


@COMPLEX.overlay(scipy.linalg.inv)
def inv(a: Any, *, check_finite: bool = True) -> Any:
    return linalg.inv(_finite(a, check_finite))


@COMPLEX.overlay(scipy.linalg.expm, cases=[Case(SQUARE[:2, :2])])
def expm(A: Any) -> Any:
    return linalg.matrix_function(lambda real: dispatch(scipy.linalg.expm, real), A)


@COMPLEX.overlay(scipy.linalg.eigvalsh)
def eigvalsh(a: Any, *, lower: bool = True, check_finite: bool = True) -> Any:
    return linalg.eigvalsh(_finite(a, check_finite), "L" if lower else "U")

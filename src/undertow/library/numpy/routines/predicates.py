"""Questions about arrays. Their answers have no derivative."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.library.arrays import into, to_array, to_operand
from undertow.library.python.numbers import as_python
from undertow.library.registering import without_values
from undertow.library.samples import (
    GAPPY,
    INDICES,
    MATRIX,
    OTHER,
    SHORT,
    VECTOR,
    Expression,
    Unstaged,
)
from undertow.tracing.registry import Case
from undertow.tracing.trace import with_hooks
from undertow.tracing.tracers import is_traced

_INFINITIES = [Case(np.array([np.inf, 0.5, -np.inf, np.nan]))]


@without_values(np.isclose, cases=[Case(GAPPY, GAPPY[:1], rtol=0.1, equal_nan=True)])
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = to_operand(a), to_operand(b)
    b = b * 1.0  # so that the difference of unsigned integers does not wrap
    close = np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b) | np.equal(a, b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@without_values(np.allclose, cases=[Case(VECTOR, OTHER), Case(VECTOR, OTHER, atol=5.0)])
def allclose(a: Any, b: Any, *args: Any, **options: Any) -> Any:
    return as_python(np.all(isclose(a, b, *args, **options)), bool)


def _all_equal(a: Any, b: Any, equal_nan: bool) -> Any:
    return as_python(np.all((a == b) | (a != a) & (b != b) if equal_nan else a == b), bool)


@without_values(
    np.array_equal, cases=[Case(INDICES, INDICES), Case(VECTOR, OTHER), Case(VECTOR, SHORT)]
)
@with_hooks
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = to_array(a1), to_array(a2)
    return a.shape == b.shape and _all_equal(a, b, equal_nan)


without_values(np.isposinf, cases=_INFINITIES)(lambda x, out=None: into(out, np.equal(x, np.inf)))
without_values(np.isneginf, cases=_INFINITIES)(lambda x, out=None: into(out, np.equal(x, -np.inf)))
without_values(np.isreal, cases=[Case(VECTOR)])(lambda x: np.imag(x) == 0)
without_values(np.iscomplex, cases=[Case(VECTOR)])(lambda x: np.not_equal(np.imag(x), 0))


def _placeholder(x: Any) -> Any:
    """A plain array of the same dtype."""
    return np.empty(0, x.dtype) if is_traced(x) else x


@without_values(np.can_cast, cases=[Case(VECTOR, np.float32), Case(INDICES, float, "safe")])
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(_placeholder(from_), to, casting)


@without_values(np.common_type, cases=[Case(VECTOR, INDICES)])
def common_type(*arrays: Any) -> Any:
    return np.common_type(*map(_placeholder, arrays))


@without_values(np.isfortran, cases=[Case(MATRIX), Expression("target(a.T)", a=MATRIX)])
def isfortran(a: Any) -> Any:
    return a.flags.f_contiguous and not a.flags.c_contiguous


def _needs_values(*args: Any, **options: Any) -> Any:
    return NotImplemented


without_values(np.shares_memory, np.may_share_memory, cases=[Unstaged(VECTOR, OTHER)])(
    _needs_values
)
without_values(np.array_equiv, cases=[Unstaged(VECTOR, OTHER)])(_needs_values)
without_values(np.einsum_path, cases=[Unstaged("ij,j", MATRIX, SHORT)])(_needs_values)
without_values(np.min_scalar_type, cases=[Unstaged(0.3)])(_needs_values)
without_values(np.array2string, np.array_str, np.array_repr, cases=[Unstaged(VECTOR)])(
    _needs_values
)
without_values(np.format_float_positional, np.format_float_scientific, cases=[Unstaged(0.3)])(
    _needs_values
)

"""Tells from an operation's result and operands whether NumPy would have reported an error."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from undertow.ir.arithmetic import elementwise, logical_not
from undertow.ir.builder import Builder
from undertow.ir.nodes import BOOL, Value
from undertow.primitives.reductions import largest

REASON = "NumPy would report a floating-point error"
NOT_FINITE = frozenset(["invalid", "over"])  # what `errs` finds with these, given no operands
_SMALLEST_NORMAL = {4: 2.0**-126, 8: 2.0**-1022}


def _errs(result: Any, *operands: Any, kinds: frozenset[str]) -> Any:
    def where(found: Any, test: Any) -> Any:
        return functools.reduce(operator.and_, map(test, operands), found)

    if not operands:
        return ~np.isfinite(result)
    found = []
    if "invalid" in kinds:
        found.append(where(np.isnan(result), lambda x: ~np.isnan(x)))
    if "over" in kinds or "divide" in kinds:
        found.append(where(np.isinf(result), np.isfinite))
    if "under" in kinds:
        is_tiny = abs(result) < _SMALLEST_NORMAL[result.dtype.itemsize]
        found.append(where(is_tiny, lambda x: np.isfinite(x) & (x != 0)))
    return functools.reduce(operator.or_, found)


# `kinds` holds names that `np.seterr` takes. It may see an error where there is none.
errs = elementwise(_errs, name="errs", returns=BOOL, expand=_errs)


def anywhere(builder: Builder, found: Value) -> Value:
    return builder.apply(largest, found, axes=tuple(range(found.ndim))) if found.ndim else found


def forbid(builder: Builder, found: Value, reason: str = REASON) -> None:
    builder.check(builder.apply(logical_not, anywhere(builder, found)), reason, deferred=True)

"""How SciPy's formulas choose between two cases."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy._lib import array_api_extra

from undertow.capture.staging.control import Variables, stage_branch
from undertow.library.arrays import to_array
from undertow.library.sources import by_source
from undertow.primitives.linalg import is_certain
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import call
from undertow.tracing.tracers import dispatch, is_array

_X, _SHAPE = np.array([0.3, -0.9, 1.4]), np.array([1.5])


@overlay(
    array_api_extra.apply_where,
    runs_user_code=True,
    cases=[Case(mask, (_X, _SHAPE), np.add, np.multiply) for mask in (_X > 0, _SHAPE > 2)],
)
def apply_where(
    condition: Any, args: Any, first: Any, second: Any = None, /, **options: Any
) -> Any:
    """A single shape stays single, so its special functions are evaluated once."""
    given: Any = args if type(args) is tuple else (args,)
    fill = options.get("fill_value")
    is_usual = all(is_array(x) and x.ndim == 1 and x.dtype == float for x in given)
    is_usual = is_usual and is_array(condition) and condition.ndim == 1
    if (
        not is_usual
        or (second is None) == (fill is None)
        or not isinstance(fill, float | int | None)
    ):
        return by_source(array_api_extra.apply_where, condition, args, first, second, **options)
    condition, *given = map(to_array, (condition, *given))
    shape = dispatch(np.broadcast_arrays, condition, *given)[0].shape

    def of(function: Any, *arrays: Any) -> Any:
        return fill if function is None else call(function, *arrays)

    def whole(function: Any) -> Any:
        return dispatch(np.broadcast_to, to_array(of(function, *given)), shape).astype(float)

    if is_certain(condition.size == 1):
        return stage_branch(condition[0], lambda: whole(first), lambda: whole(second), Variables())
    result = to_array(call(np.empty, shape))
    for function, mask in ((first, condition), (second, ~condition)):
        chosen = np.flatnonzero(mask)
        result[chosen] = of(function, *(x if is_certain(x.size == 1) else x[chosen] for x in given))
    return result

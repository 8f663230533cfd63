"""Where an overlay's formula and the real function part ways, the real function decides.

That is at infinities, at overflows, and where the real function warns. Compiled code only checks
that it is not there. A run that is goes to Python, which has the values to call the function with.
"""

from __future__ import annotations

import functools
import inspect
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.errors import CheckFailed
from undertow.library.complex.tracers import combined, holds_complex
from undertow.library.numpy.creation import with_value, without_gradient
from undertow.tracing.stand_ins import untraced
from undertow.tracing.trace import current
from undertow.tracing.tracers import is_traced, require

_AT_AN_EDGE = "an operand or a result is out of the ordinary range"


def is_finite(*numbers: Any) -> Any:
    """Of real or complex operands. It chooses no formula, so it looks past their derivatives."""
    parts = [y for x in numbers for y in ((x.real, x.imag) if holds_complex(x) else (x,))]
    tests = (np.all(np.isfinite(without_gradient(x))) for x in parts)
    return functools.reduce(operator.and_, tests)


def unless_at_edge(
    is_ordinary: Any, result: Any, function: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """`result`, or else its derivatives around what the real function returns."""
    trace = current()
    if trace.assume(is_ordinary, _AT_AN_EDGE):
        return result
    return _revalued(result, trace.on_values(function, *args, **kwargs))


def _revalued(ours: Any, theirs: Any) -> Any:
    if isinstance(theirs, tuple):
        return tuple(map(_revalued, ours, theirs))
    own = np.asarray(untraced(ours))
    if own.dtype.kind not in "fc":
        return ours
    both = np.isfinite(own) & np.isfinite(theirs)
    margin = np.finfo(own.dtype).eps ** 0.5 * np.max(np.abs(theirs), initial=0, where=both)
    # Another finite number comes from another formula, whose derivative is not known.
    require(np.allclose(own[both], np.asarray(theirs)[both], 0, margin), CheckFailed, _AT_AN_EDGE)
    if not np.iscomplexobj(theirs):
        return with_value(ours, theirs)
    return combined(with_value(ours.real, theirs.real), with_value(ours.imag, theirs.imag))


def _is_insisted_on(category: type[Warning]) -> bool:
    """Whether a filter may make an exception of this warning, or asks for every one."""
    for action, message, kind, module, line in warnings.filters:
        if issubclass(category, kind):
            if action in ("error", "always", "all"):
                return True
            if not (message or module or line):
                break
    return False


def is_heeded(category: type[Warning]) -> bool:
    """Whether the program could act on such a warning."""
    trace = current()
    if not trace.stages and inspect.isbuiltin(vars(warnings)["_showwarnmsg_impl"]):
        return True  # that is the `append` of a list which records them
    return trace.setting(_is_insisted_on, category, of_warnings=True)


def warn_unless(is_quiet: Any, warn: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """For a warning that is heeded. `warn` is the real function, if it is to have the last word."""
    if not current().assume(is_quiet, "a function may issue a warning"):
        current().on_values(warn, *args, **kwargs)


def expect(condition: Any, message: str) -> None:
    """NumPy issues a `RuntimeWarning` unless this holds everywhere."""
    if (is_traced(condition) or not np.all(condition)) and is_heeded(RuntimeWarning):
        warn_unless(np.all(condition), warnings.warn, message, RuntimeWarning)

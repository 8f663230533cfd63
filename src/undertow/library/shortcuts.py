"""The special cases in NumPy's and SciPy's own source, which the user cannot see.

`if a == 0: return simpler(x)` has the right value, and no derivative by `a`. So when that source
finds a differentiated number to have a special value, the call is refused.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from undertow.capture import calls, foreign
from undertow.capture.trace import current
from undertow.capture.tracers import is_traced, require
from undertow.errors import CheckFailed

_SPECIAL = (-1, 0, 1, 2)
_TINY = 1e-13  # to compare with a smaller positive number is to test for zero

# The exceptions, by the name of the function or of its class.
# These validate an argument, find the edge of a domain, count ties or print.
_HARMLESS_EQUALITIES = frozenset(
    "_argcheck _dirichlet_check_input _validate_sos normalize "
    "_get_support _support_mask _lognorm_logpdf _truncnorm_stats_scalar burr_gen cosine_gen "
    "dpareto_lognorm_gen gengamma_gen ppf isf firwin linregress lsim _default_response_times "
    "f_oneway format_float __str__".split()
)
_HARMLESS_TOLERANCES = frozenset(["multinomial_gen", "real_if_close"])
# These only save time: their general formula holds at the special value too.
_NEEDLESS = frozenset([("skewnorm_gen", 0), ("lfiltic", 1), ("lp2hp", 1)])


def is_differentiated(x: Any) -> bool:
    return is_traced(x) and bool(current().modes) and current().may_be_active(x.value)


def parts_of(x: Any) -> list[Any]:
    """The real and imaginary parts of anything that converts to an array."""
    return [calls.call(part, calls.call(np.atleast_1d, x)) for part in (np.real, np.imag)]


def refuse_shortcut(is_taken: Any, function: str, value: float = 0) -> None:
    """Compiled code checks when it runs, and leaves the refusal to the traced call."""
    cause = (
        f"{function} has a special case for {value:g}, which would drop the derivative of a "
        "differentiated number with that value"
    )
    if is_traced(is_taken):
        require(np.logical_not(is_taken), CheckFailed, cause)
    elif is_taken:
        current().refuse(
            cause,
            f"start a little away from {value:g}, or write the general formula yourself. If the "
            "number is a constant, keep it out of arrays that hold differentiated ones, or pass "
            "undertow.stop_gradient(value)",
        )


def compared(name: str, outcome: Any, a: Any, b: Any) -> Any:
    """What the comparison `name` gives. Its operator's overlay must be the direct caller."""
    x, bound = (a, b) if is_traced(a) else (b, a)
    if is_traced(bound) or not isinstance(bound, int | float | np.floating):
        return outcome
    is_equality = name in ("eq", "ne")
    is_literal = type(bound) in (int, float)
    if not (is_literal and bound in _SPECIAL if is_equality else 0 < bound < _TINY):
        return outcome
    names = _comparing_function()
    harmless = _HARMLESS_EQUALITIES if is_equality else _HARMLESS_TOLERANCES
    if not names or harmless.intersection(names) or not is_differentiated(x):
        return outcome
    if any((part, bound) in _NEEDLESS for part in names):
        return outcome & False if name == "eq" else outcome | True
    hits = x == bound if is_equality else abs(x) <= bound
    refuse_shortcut(np.any(hits), ".".join(names), float(bound) if is_equality else 0)
    return outcome


def _comparing_function() -> list[str]:
    """The parts of its name, if it belongs to NumPy or SciPy."""
    frame = sys._getframe(3)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("undertow.capture"):
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "")
    if not module.startswith(("numpy.", "scipy.")):
        return []
    parts = frame.f_code.co_qualname.split(".")
    return [module.partition("._")[0], *(x for x in parts if not x.startswith(("_ut", "<")))]


def by_source(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a Python function as if it had no overlay."""
    source: Any = getattr(function, "_implementation", function)  # under NumPy's dispatcher
    trace = current()
    if foreign.needs_no_entering(trace, source, args, kwargs):
        return foreign.call_compiled(trace, function, args, kwargs)
    return calls.enter(trace, source, args, kwargs)

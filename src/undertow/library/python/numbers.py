"""The builtins and scalar types that convert and round numbers."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from undertow.capture.interpreter import attributes, hooks
from undertow.capture.interpreter.compiled import call_compiled
from undertow.errors import CheckFailed
from undertow.library.arrays import require_fit, to_operand
from undertow.library.registering import always
from undertow.tracing.joins import require_whole
from undertow.tracing.journal import UNBOUND
from undertow.tracing.registry import overlay
from undertow.tracing.stand_ins import is_stand_in
from undertow.tracing.subclasses import Subclassed
from undertow.tracing.text import Text
from undertow.tracing.trace import UNKNOWN, call, current
from undertow.tracing.tracers import DTYPES, is_array, is_traced, kind_dtype, lift, require, wrap


def as_python(x: Any, kind: type) -> Any:
    """A number as this Python or NumPy type."""
    return wrap(lift(x, kind_dtype(kind)), frozenset([kind]))


def _number(x: Any) -> Any:
    if is_array(x) and x.ndim:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return to_operand(x) if is_array(x) else x


def to_float(x: Any) -> Any:
    return as_python(_number(x), float) if is_traced(x) else float(x)


def to_int(x: Any) -> Any:
    x = _number(x)
    if not is_traced(x):
        return int(x)
    if not current().stages:
        if abs(whole := int(x)) >= 2**52 and current().may_be_active(x.value):
            current().refuse(
                "a differentiated float is turned into an integer that keeps all its digits, as in "
                "mpmath, which drops its derivative",
                "give the enclosing function a rule (see undertow.rules), or pass "
                "undertow.stop_gradient(value) if it should count as a constant",
            )
        return whole
    if x.dtype.kind == "f":
        require_whole(x)
        require(abs(x) < 2.0**63, OverflowError, "a float is too large for an integer, or is NaN")
    return as_python(x, int)


def _builtin(function: Any, method: str, on_tracers: Any) -> None:
    """A builtin that also works on objects, through one of their special methods."""

    def overlaid(*args: Any, **kwargs: Any) -> Any:
        if args and (found := attributes.special_method(args[0], method)) is not UNBOUND:
            return call(found, *args[1:], **kwargs)
        if args and type(args[0]) is Subclassed and function in (float, int, round):
            return call(function, args[0].parts[0], *args[1:], **kwargs)
        if args and type(args[0]) is Text and function in (float, int):
            current().cannot_stage("it reads a number from text that is made at run time")
        if any(map(is_stand_in, args)):
            return on_tracers(*args, **kwargs)
        return call_compiled(current(), function, args, kwargs)

    always(function)(overlaid)


def _round(number: Any, ndigits: Any = None) -> Any:
    if (rounded := current().on_values(round, number, ndigits)) is not UNKNOWN:
        return rounded
    if ndigits is None:
        return to_int(number if isinstance(number, int | np.integer) else np.rint(number))
    if isinstance(number, np.generic):
        return np.round(number, ndigits)
    if number.kinds - {float, np.float64} or type(ndigits) is not int or not 0 <= ndigits <= 22:
        return round(number.require_data("round() to digits"), ndigits)
    # Python rounds the exact decimal expansion. NumPy agrees, unless its product lands on a half.
    scaled = np.float64(10.0**ndigits) * number
    is_clear = (abs(scaled) < 2.0**52) & (abs(scaled - np.rint(scaled)) != 0.5)
    require(is_clear, CheckFailed, "round() to digits meets a half, or a huge number")
    return wrap(lift(np.round(np.float64(1) * number, ndigits)), number.kinds)


def _power(base: Any, exp: Any, mod: Any = None) -> Any:
    return base**exp if mod is None else pow(*map(operator.index, (base, exp, mod)))


_builtin(float, "__float__", to_float)
_builtin(int, "__int__", to_int)
_builtin(abs, "__abs__", operator.abs)
_builtin(round, "__round__", _round)
_builtin(pow, "__pow__", _power)
_builtin(divmod, "__divmod__", lambda a, b: (a // b, a % b))
always(operator.not_)(lambda x: hooks.negate(hooks.truth(x)))
always(operator.truth)(hooks.truth)
always(bool)(lambda x=False: hooks.truth(x))
overlay(operator.index)(lambda x: operator.index(x) if x.dtype.kind == "f" else to_int(x))
overlay(float.is_integer)(lambda x: as_python(np.isfinite(x) & (np.floor(x) == x), bool))


def _numpy_scalar(kind: type, x: Any) -> Any:
    x = to_operand(x)
    require_fit(x, np.dtype(kind))
    return x.astype(kind, copy=False) if is_array(x) else as_python(x, kind)


for _dtype in DTYPES:
    overlay(_dtype.type)(functools.partial(_numpy_scalar, _dtype.type))

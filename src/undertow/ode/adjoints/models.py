"""The right-hand side in the forms that a derivative needs, with or without its switches held."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from undertow.capture import outlining
from undertow.ir import control
from undertow.ir.arithmetic import UFUNCS
from undertow.ir.nodes import FLOAT, Doubt, Function, Value
from undertow.ir.offsets import scattered
from undertow.ode.adjoints import forcing
from undertow.ode.steppers import tableaus
from undertow.ode.steppers.marching import Field
from undertow.operators.stopping import constant_copy
from undertow.runtime.nesting import run_shared
from undertow.solvers.switches import holding
from undertow.tracing.trace import SelfTracing, call, current
from undertow.tracing.tracers import lift, wrap

TABLEAU = tableaus.BY_NAME["DOP853"]  # of the derivatives' steps, unless they are stiff
STILL = 0.0, 0.0  # no nudge


def generic(x: Any, salt: float) -> Any:
    """Numbers from 0.1 to 1, in the shape of `x`, with no pattern that a problem could share."""
    return 0.1 + 0.9 * scattered(np.shape(x), 0.7548776662466927 * salt, _arange)


def _arange(count: Any) -> Any:
    return call(np.arange, count)


class _Form(SelfTracing):
    """A staged function of the time, the state and perhaps a mode."""

    def __init__(self, function: Function, operands: Sequence[Value]) -> None:
        self.function, self.operands = function, operands

    @classmethod
    def of(cls, function: Function, operands: Sequence[Value]) -> Any:
        """As a partial, which a loop can carry without looking inside it."""
        return functools.partial(cls(function, operands))

    def __call__(self, *args: Any) -> Any:
        return self.at(self.operands, args)

    def at(self, operands: Sequence[Value], args: Sequence[Any]) -> Any:
        return wrap(run_shared(self.function, [*operands, *[lift(x, FLOAT) for x in args]])[0])


class _Nudged(_Form):
    """Takes first how far to move the parameters: by a share of each, or if it is 0 by a number."""

    def __call__(self, *args: Any) -> Any:
        (share, number), trace, operands = args[0], current(), list(self.operands)
        for k, value in enumerate(operands):
            if trace.may_be_active(value):
                x = constant_copy(wrap(value))
                move = generic(x, k + 1) * np.where(x == 0, number, share * x)[()]
                operands[k] = lift(x + move, value.dtype)
        return constant_copy(self.at(operands, args[1:]))


class Switches(NamedTuple):
    """See `holding`. The last two have no derivative, and take a nudge first."""

    slope: Any  # (t, y, mode)
    margins: Any
    nearby_mode: Any  # (nudge, t, y)
    nearby_margins: Any
    has_poles: bool  # so that a piece may be undefined beyond its edge


class Model(NamedTuple):
    field: Field
    switches: Switches | None = None
    is_opaque: bool = False  # it calls code that may raise, and may be slow in forward mode
    has_special_points: bool = True
    has_roots: bool = True  # or other poles than a division's, at which steps lose their order
    parts: Any = None  # see `forcing`

    def at_stages(self, times: Any, mode: Any) -> Any:
        """The slope as a function of a stage's number and its state."""
        if self.parts is None:
            return lambda i, y: self.slope(times[i], y, mode)
        forcings, slope = self.parts[0](times), self.parts[1]
        return lambda i, y: slope(times[i], y, forcings[:, i])

    def in_mode(self, mode: Any) -> Field:
        return lambda t, y: self.slope(t, y, mode)

    def margins_of(self, mode: Any) -> Field:
        switches: Any = self.switches
        return lambda t, y: switches.nearby_margins(STILL, t, y, mode)

    def slope(self, t: Any, y: Any, mode: Any) -> Any:
        switches = self.switches
        if switches is None:
            return self.field(t, y)
        slope = switches.slope(t, y, mode)
        if switches.has_poles and _is_finite(y) and not _is_finite(slope):
            slope = self.field(t, y)
        return slope


def _is_finite(x: Any) -> Any:
    return np.all(np.isfinite(constant_copy(x)))


class _ModelOf(SelfTracing):
    def __call__(self, field: Field, t: Any, y: Any) -> Model:
        trace = current()
        if not trace.stages:
            return Model(field, None, True)
        t, y = constant_copy(t), constant_copy(y)
        with np.errstate(all="ignore"):
            closure = outlining.outline("a right-hand side", functools.partial(call, field), t, y)
        operands, function = closure.operands, holding.unchecked(closure.function)
        if closure.reads_lists:
            trace.cannot_stage("a right-hand side reads a list of run-time length")
        active = [x for x, given in zip(function.params, operands) if trace.may_be_active(given)]
        primitives, switches = {op.primitive for op in function.walk()}, None
        poles = {x for x in primitives if any(point.kind is Doubt.POLE for point in x.special)}
        if found := holding.find_switches(
            function, function.params[-2], active, function.params[-1:]
        ):
            margins = holding.margins(function, found)
            switches = Switches(
                _Form.of(holding.frozen(function, found), operands),
                _Form.of(margins, operands),
                _Nudged.of(holding.choosing(function, found), operands),
                _Nudged.of(margins, operands),
                bool(poles),
            )
        is_opaque = function.has(control.call, control.python)
        has_roots = is_opaque or bool(poles - {UFUNCS[np.divide]})
        is_special = any(x.special for x in primitives)
        whole = _Form.of(function, operands)
        parts = None if switches or is_opaque else forcing.split(function, len(TABLEAU.nodes))
        forms = parts and tuple(_Form.of(x, operands) for x in parts)
        return Model(whole, switches, is_opaque, is_special, has_roots, forms)


model_of = _ModelOf()

"""The comparisons and roundings that one call makes, in a right-hand side that Python runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from undertow.capture import outlining
from undertow.ir import control
from undertow.ir.arithmetic import UFUNCS
from undertow.ir.nodes import Op
from undertow.ode.steppers.marching import Field
from undertow.solvers.callbacks.effects import probing
from undertow.solvers.switches.rules import RULES, TESTS, may_switch
from undertow.tracing.trace import SelfTracing, call, current, tracing
from undertow.transforms.doubts.tolerances import TINY


class Decision(NamedTuple):
    kind: Any  # the same for its counterpart in another call
    op: Op
    operands: list[Any]


class _Outcome:
    """Of one decision: its choices, unless they are given, and the margins by which they hold."""

    def __init__(self, decision: Decision, given: Iterable[Any] = ()) -> None:
        self.given, self.choices, self.margins = iter(given), list[Any](), list[Any]()
        with np.errstate(all="ignore"), tracing(None):
            RULES[decision.op.primitive](self, *decision.operands, **decision.op.attributes)

    def held(self, choice: Any) -> Any:
        self.choices.append(next(self.given, choice))
        return self.choices[-1]

    def keep(self, margin: Any, has_edge: bool = True) -> None:
        self.margins.extend(np.ravel(margin))


class _Decisions(SelfTracing):
    """Those that depend on the state or on a parameter, or on the time if that is to be seen."""

    def __call__(
        self, field: Field, sees_time: bool, t: Any, y: Any
    ) -> tuple[list[Decision], bool]:
        """Also whether it calls a black box."""
        trace = current()
        with probing(), current().without_compiled_parts():
            t, y = outlining.new_variable(t) if sees_time else t, outlining.new_variable(y)
            _, excerpt = outlining.record(call, field, t, y)
            ops = [op for op in excerpt.ops if may_switch(op) and op.primitive not in TESTS]
            endings = {x for op in ops if _ends_an_iteration(op) for x in (op.result, *op.operands)}
            found = [
                Decision(
                    (op.primitive, op.location, *[x.shape for x in op.operands]),
                    op,
                    [*map(trace.specialise, op.operands)],
                )
                for op in ops
                if op.result not in endings and any(map(trace.may_be_active, op.operands))
            ]
            return found, any(op.primitive is control.call for op in excerpt.ops)


decisions = _Decisions()


def _ends_an_iteration(op: Op) -> bool:
    is_tiny = any(x.constant is not None and 0 < x.constant <= TINY for x in op.operands)
    is_of_size = any(x.made_by(UFUNCS[np.absolute]) for x in op.operands)
    return is_tiny and is_of_size


class Mode:
    """The choices made at one time and state."""

    def __init__(self, decide: Callable[..., Any], sees_time: bool, t: Any, y: Any) -> None:
        self.decide, self.sees_time = decide, sees_time
        made, self.has_black_box = decide(sees_time, t, y)
        outcomes = [*map(_Outcome, made)]
        self.kinds, self.choices = [x.kind for x in made], [x.choices for x in outcomes]
        self.count = sum([len(x.margins) for x in outcomes])

    def margins(self, t: Any, y: Any) -> Any:
        """As far as the call takes the same path. The last is negative if no other shows that."""
        made, found = self.decide(self.sees_time, t, y)[0], list[Any]()
        for decision, kind, choices in zip(made, self.kinds, self.choices):
            if decision.kind != kind:
                break
            found += _Outcome(decision, choices).margins
        margins = np.full(self.count + 1, np.inf)
        margins[: len(found)] = found
        is_hidden = [x.kind for x in made] != self.kinds and not np.any(margins < 0)
        margins[-1] = -1.0 if is_hidden else 1.0
        return margins

    def resembles(self, other: Mode) -> bool:
        """Whether the decisions that both make, at the same place in the code, come out alike."""
        mine, theirs = self.by_kind(), other.by_kind()
        pairs = [pair for kind in mine for pair in zip(mine[kind], theirs.get(kind, ()))]
        return all([np.array_equal(a, b) for a, b in pairs])

    def by_kind(self) -> dict[Any, list[Any]]:
        found: dict[Any, list[Any]] = {}
        for kind, choices in zip(self.kinds, self.choices):
            found.setdefault(kind, []).extend(choices)
        return found

"""The gradient at each node of an integrand that Python has to run."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from undertow.capture import nested
from undertow.capture.calls import untraced
from undertow.capture.trace import current, tracing
from undertow.capture.tracers import lift
from undertow.implicit.closures import WithArguments, shaped_like
from undertow.implicit.running import active_inputs, any_is_active
from undertow.ir.fingerprint import fingerprint
from undertow.ir.nodes import FLOAT, Block, Value
from undertow.ir.transformer import Transformer
from undertow.operators.callee import Callee


class Samples:
    """During concrete capture, calls the integrand and keeps a record of what it did.

    Its variable stays a plain number, so it may pass through code that has no rule.
    """

    def __init__(self, function: WithArguments) -> None:
        self.function, self.trace = function, current()
        self.records: dict[float, tuple[nested.Excerpt, Value] | None] = {}
        self.values: dict[float, float] = {}
        self.inputs: dict[Value, None] = {}  # all that have derivatives, and that any call read
        self.sources: list[Value] = []  # those that some gradient is not zero for
        self._adjoints: dict[Hashable, Callee] = {}

    def __call__(self, x: float) -> Any:
        with self.trace.builder.unshared(), nested.recording() as excerpt:
            result = self.function(x)
            value = lift(shaped_like(result, 0.0), FLOAT) if any_is_active(result) else None
        excerpt.end()
        self.inputs.update(dict.fromkeys(active_inputs(excerpt)))
        if value is not None and value not in Block(ops=excerpt.ops).values():
            self.inputs[value] = None
        self.records[x] = None if value is None else (excerpt, value)
        self.values[x] = np.asarray(untraced(result)).item()
        return result

    def again(self, x: float) -> float:
        """A call that SciPy did not make."""
        with undone():
            self(x)
        return self.values[x]

    def probe(self, x: float) -> float:
        """The same, where the integrand may not be defined."""
        try:
            return self.again(x)
        except (ArithmeticError, ValueError):
            return np.nan

    def gradient(self, x: float) -> dict[Value, Any]:
        trace: Any = self.trace
        found: dict[Value, Any] = collections.defaultdict(_Zero)
        with tracing(trace):
            if x not in self.records:
                self.again(x)
            if (record := self.records[x]) is None:
                return found
            outline = record[0].outline([record[1]])
        general = _WithoutConstants()
        function = general.run(outline.function)
        sources = [operand for operand in outline.operands if trace.known(operand) is None]
        active = tuple(operand in sources for operand in (*outline.operands, *general.constants))
        if (key := (fingerprint(function), active)) not in self._adjoints:
            self._adjoints[key] = Callee.of(function, "eager").tangent(active).adjoint
        data = [trace.builder.data[operand] for operand in outline.operands]
        slopes = self._adjoints[key](*data, *(c.constant for c in general.constants), 1.0)
        for source, slope in zip(sources, slopes if len(sources) > 1 else [slopes]):
            if np.any(slope):
                found[source] = slope
                self.sources += [] if source in self.sources else [source]
        return found


class _WithoutConstants(Transformer):
    """Makes each float a parameter, so that the records at different nodes are one function."""

    def __init__(self) -> None:
        super().__init__()
        self.constants: list[Value] = []

    def __getitem__(self, value: Value) -> Value:
        if value.constant is None or not value.is_inexact:
            return super().__getitem__(value)
        self.constants.append(value)
        return self.builder.param(value.type)


class _Zero(float):
    """Zero, as a number or as an array of any shape."""

    def __getitem__(self, index: Any) -> float:
        return 0.0


@contextlib.contextmanager
def undone() -> Iterator[None]:
    """For a call that SciPy did not make: takes back its writes to variables and containers."""
    journal = current().journal
    journal.open(())
    try:
        yield
    finally:
        journal.close()

"""Takes a call's arguments apart while staging, and puts them together again in each run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from undertow.capture.guards.outside import Outside
from undertow.capture.python_calls.log import current_log
from undertow.ir.nodes import Value
from undertow.tracing.tracers import ScalarTracer, is_array, lift

Filler = Callable[[Iterator[Any]], Any]  # makes an argument from the operation's operands


class Marshaller:
    """Numbers and arrays become operands. A subclass says what else a call may be given."""

    def __init__(self, outside: Outside | None = None) -> None:
        self.outside, self.operands = outside, list[Value]()

    def filler(self, x: Any) -> Filler:
        """As nested closures: a call in a loop would spend a fifth longer in `Structure.build`."""
        cls = type(x)
        if cls not in (tuple, list, dict) or self.is_outside(x):
            return self.leaf(x)
        if cls is dict:
            named = {key: self.filler(part) for key, part in x.items()}
            return lambda given: {key: fill(given) for key, fill in named.items()}
        fillers = [*map(self.filler, x)]
        return lambda given: cls([fill(given) for fill in fillers])

    def leaf(self, x: Any) -> Filler:
        if self.is_operand(x):
            self.operands.append(lift(x))
            convert = self.array if is_array(x) else x.__class__
            return lambda given: convert(next(given))
        if self.outside and self.is_outside(x):
            position = self.outside.guard.keep(self.outside.source_of(x))
            return lambda given: current_log().objects[position]
        self.require_constant(x)
        return lambda given: x

    def is_outside(self, x: Any) -> bool:
        return self.outside is not None and self.outside.owns(x)

    def is_operand(self, x: Any) -> bool:
        return type(x) is ScalarTracer or is_array(x)

    def array(self, memory: Any) -> Any:
        """What the call gets for an array of the program's."""
        return np.array(memory)

    def require_constant(self, x: Any) -> None:
        """Raises unless every run may be given this very object."""

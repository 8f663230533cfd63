"""What differs from one kind of processor to another."""

from __future__ import annotations

import abc
from typing import Any

from undertow.engines.llvm.assembler import Assembler, Mathematics
from undertow.engines.llvm.emitter import Emitter
from undertow.engines.schedule.rounding import Rounding
from undertow.engines.schedule.trips.costs import Processor
from undertow.ir.nodes import Op


class Target(abc.ABC):
    mathematics: Mathematics

    @abc.abstractmethod
    def processor(self, assembler: Assembler, rounding: Rounding) -> Processor:
        """What the schedule has to know."""

    @abc.abstractmethod
    def write_spread_loop(self, emitter: Any, op: Op) -> None:
        """For a loop that is marked as `parallel` or `lanewise`."""

    @abc.abstractmethod
    def write_kernel(self, emitter: Emitter, op: Op) -> None:
        """Spreads the steps of a `KernelBody` over the kernel's lengths."""

    @abc.abstractmethod
    def write_library_call(self, emitter: Emitter, op: Op) -> None:
        """For an operation that has no instructions, such as a matrix product."""

    @abc.abstractmethod
    def constant_data(self, emitter: Emitter, data: Any) -> str:
        """The address of an array's numbers, in C order."""

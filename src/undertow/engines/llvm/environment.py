"""What stands for each value of a function in its LLVM text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from undertow.engines.llvm.assembler import Assembler, Buffer, Integer, literal
from undertow.engines.schedule.planning import Plan
from undertow.engines.schedule.storage import Storage
from undertow.errors import Location
from undertow.ir import control
from undertow.ir.nodes import Dim, Value
from undertow.ir.subroutines import Subroutine


@dataclass
class Module:
    """What a function shares with its subroutines."""

    plan: Plan
    assembler: Assembler
    failures: list[tuple[str, Location | None]] = field(default_factory=list)  # by status, from 1
    slots: int = 0  # of the workspace
    postponed: list[Callable[[], None]] = field(default_factory=list)  # until those are counted

    def name_of(self, callee: Subroutine | None) -> str:
        return "@core" if callee is None else f"@subroutine{list(self.plan.bodies).index(callee)}"


class Environment:
    """Of a subroutine, whose arrays come in C order, or else of the module's own function."""

    def __init__(
        self, module: Module, subroutine: Subroutine | None, contiguous: Sequence[bool] = ()
    ) -> None:
        self.module, self.subroutine, plan = module, subroutine, module.plan
        self.function = plan.bodies[subroutine] if subroutine else plan.function
        self.is_recursive = subroutine is not None and subroutine.is_recursive
        self.assembler, self.rounding = module.assembler.another(), plan.rounding
        self.storage = Storage(self.function, contiguous)
        self.aliasing = self.storage.aliasing
        self.kernel_count = sum(op.primitive is control.kernel for op in self.function.walk())
        self.scalars: dict[Value, str] = {}
        self.buffers: dict[Value, Buffer] = {}

    def scalar(self, value: Value) -> str:
        return (
            self.scalars[value] if value.constant is None else literal(value.constant, value.dtype)
        )

    def integer(self, n: Dim) -> Integer:
        if isinstance(n, int) or n.constant is not None:
            return n if isinstance(n, int) else int(n.constant)
        return self.scalars[n]

    def tag(self, value: Value) -> str:
        return self.assembler.tag(self.aliasing.group(value))

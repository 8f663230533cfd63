"""A user's derivative rules as IR, and the linear calls through which the passes use them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from undertow.errors import UnsupportedError
from undertow.ir import control
from undertow.ir.builder import Builder
from undertow.ir.calls import Callee
from undertow.ir.nodes import Function, Op, Value
from undertow.ir.transformer import Results, Transformer


@dataclass(eq=False)
class StagedRule:
    """The attribute of `attach`. Each function takes its own residuals, then its seeds.

    `forward` maps the inputs' tangents to the outputs', and `backward` maps cotangents the other
    way. One that is missing is the transpose of the other.
    """

    name: str
    forward: Function | None
    backward: Function | None
    output_count: int
    input_count: int
    residual_count: int
    transpose: Callable[[Function, int], Function]  # the pass, given the number of seeds
    # For a jet rule, `forward` maps this many derivatives of each input to those of each output.
    order: int = 0

    def __repr__(self) -> str:
        return f"<the rule for {self.name}>"

    @property
    def functions(self) -> list[Function]:
        return [function for function in (self.forward, self.backward) if function]

    def split(self, operands: Sequence[Any]) -> tuple[Sequence[Any], ...]:
        """The outputs, inputs and residuals, and what the rule read without accounting for it."""
        inputs = self.output_count
        residuals = inputs + self.input_count
        rest = residuals + self.residual_count
        return (
            operands[:inputs],
            operands[inputs:residuals],
            operands[residuals:rest],
            operands[rest:],
        )

    def refusal(self, op: Op) -> UnsupportedError:
        return UnsupportedError(
            f"the rule for {self.name} reads a differentiated value that is not one of its "
            "positional arguments, so it gives no derivative for that value",
            "pass the value by position, or use undertow.stop_gradient on it",
            op.location,
        )

    @cached_property
    def _transposed(self) -> Function:
        (function,) = self.functions
        return self.transpose(function, self.input_count if self.forward else self.output_count)

    def emit(
        self, builder: Builder, residuals: Sequence[Value], seeds: Sequence[Value], is_adjoint: bool
    ) -> list[Value]:
        pass_ = Transformer(builder)
        if function := self.backward if is_adjoint else self.forward:
            count = len(function.params) - len(seeds)
            own = residuals[len(residuals) - count :] if is_adjoint else residuals[:count]
            return pass_.inline(function, [*own, *seeds])
        return pass_.inline(self._transposed, [*residuals, *seeds])


@dataclass(frozen=True)
class LinearCall(Callee):
    """The callee for a rule's linear part. It stays a call only until it has been transposed."""

    rule: StagedRule
    is_adjoint: bool = False

    def __call__(self, *operands: Any) -> Any:
        raise TypeError("`inline_rules` replaces this call before anything runs")

    @property
    def adjoint(self) -> LinearCall:
        return LinearCall(self.rule, True)

    @property
    def types(self) -> range:
        return range(self.rule.input_count if self.is_adjoint else self.rule.output_count)


class _InlineRules(Transformer):
    def on_call(self, op: Op) -> Results:
        callee = op.attributes["callee"]
        if type(callee) is not LinearCall:
            return self.default(op)
        operands, count = self.operands(op), callee.rule.residual_count
        results = callee.rule.emit(
            self.builder, operands[:count], operands[count:], callee.is_adjoint
        )
        return [self.builder.duplicate(x) for x in results]


def inline_rules(function: Function) -> Function:
    callees = (op.attributes["callee"] for op in function.walk() if op.primitive is control.call)
    is_needed = any(type(callee) is LinearCall for callee in callees)
    return _InlineRules().run(function) if is_needed else function


def calls_python(function: Function) -> bool:
    """Whether it does, or one of its derivatives may."""
    return any(
        op.primitive is control.python
        or (
            op.primitive is control.attach
            and any(map(calls_python, op.attributes["rule"].functions))
        )
        for op in function.walk()
    )

"""Makes the overlap of arguments explicit, for a function that writes to one of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from undertow.errors import Retry
from undertow.ir import memory
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.nodes import FALSE, TRUE, Block, Problem, Value, array_type
from undertow.ir.transformer import Transformer

_PERHAPS_WRITTEN = (
    "a differentiated array shares memory with another, and it is not clear whether that is written"
)


class Member(NamedTuple):
    """A parameter's place in a flat buffer, in elements."""

    position: int
    offset: int
    strides: tuple[int, ...]


class _NotingWrites(Transformer):
    """Raises flags in each block that writes to certain parameters."""

    def __init__(self, aliasing: Aliasing) -> None:
        super().__init__()
        self.aliasing = aliasing
        self.flags: list[tuple[Value, set[Value], bool]] = []

    def flag(self, params: set[Value], is_sure: bool) -> Value:
        """Unless `is_sure`, a reference counts that names one of them on some paths only."""
        flag = self.builder.full(FALSE, ())
        self.flags.append((flag, params, is_sure))
        return flag

    def visit_ops(self, block: Block) -> None:
        targets = [self.aliasing.sites(x) for op in block.ops for x in written_by(op)]
        for flag, params, is_sure in self.flags:
            if any(sites & params and (sites <= params or not is_sure) for sites in targets):
                self.builder.emit(memory.store, [flag, TRUE])
        super().visit_ops(block)


def share_memory(problem: Problem, groups: Sequence[Sequence[Member]]) -> Problem:
    """Adds a flat parameter for each group, and reads its members as views of that.

    Arrays that are only read are separate variables, so a run has to check that it made a write.
    """
    function, variables = problem.function, set(map(memory.root, problem.split()[2]))
    pass_ = _NotingWrites(Aliasing(function))
    builder = pass_.builder
    pass_.add_params(function.params)
    for group in groups:
        buffer = builder.param(array_type(function.params[group[0].position].dtype, [None]))
        for position, offset, strides in group:
            param = function.params[position]
            window = memory.Window.strided(offset, strides, pass_[param].shape)
            pass_.values[param] = window.apply(builder, buffer)
    members = [{function.params[member.position] for member in group} for group in groups]
    checks: list[tuple[Value, str]] = []
    if any(params & variables for params in members):
        checks.append((pass_.flag(set().union(*members), is_sure=False), Retry.NEVER_WRITTEN))
    for params in members:
        if params & variables:  # if all are, the sum for a cell is the same either way
            checks.append((pass_.flag(params, is_sure=not params <= variables), _PERHAPS_WRITTEN))
    pass_.visit_ops(function)
    for flag, reason in checks:
        builder.check(builder.apply(memory.load, flag), reason)
    return replace(problem, function=pass_.finish(pass_.yields(function)))

"""Makes the overlap of arguments explicit, for a function that writes to one of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from undertow.ir.memory import Window
from undertow.ir.nodes import Function, array_type
from undertow.ir.transformer import Transformer


class Member(NamedTuple):
    """A parameter's place in a flat buffer, in elements."""

    position: int
    offset: int
    strides: tuple[int, ...]


def share_memory(function: Function, groups: Sequence[Sequence[Member]]) -> Function:
    """Adds a flat parameter for each group, and reads its members as views of that."""
    pass_ = Transformer()
    pass_.add_params(function.params)
    for group in groups:
        buffer = pass_.builder.param(array_type(function.params[group[0].position].dtype, [None]))
        for position, offset, strides in group:
            param = function.params[position]
            window = Window.strided(offset, strides, pass_[param].shape)
            pass_.values[param] = window.apply(pass_.builder, buffer)
    pass_.visit_ops(function)
    return pass_.finish(pass_.yields(function))

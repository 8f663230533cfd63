"""Which outputs of a program hold derivatives, and which numbers stand or fall together."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.ir import doubts
from undertow.ir.analysis.dependence import Dependence
from undertow.ir.nodes import Function, Value


@dataclass(frozen=True)
class Slopes:
    """Outputs as one matrix. A row holds the slopes of one number, which exist only together."""

    positions: tuple[int, ...]
    axes: tuple[int, ...]  # how many of each one's last axes lie along a row

    @property
    def is_elementwise(self) -> bool:
        return len(self.positions) == 1 and not self.axes[0]

    def rows(self, outputs: Sequence[Any]) -> int:
        shapes = (np.shape(outputs[k]) for k in self.positions)
        counts = {math.prod(shape[: len(shape) - n]) for shape, n in zip(shapes, self.axes)}
        return counts.pop() if len(counts) == 1 else 1

    def matrix(self, outputs: Sequence[Any], like: Sequence[Any]) -> Any:
        """NaN for an output that has not the shape of its like."""
        rows, blocks = self.rows(like), []
        for k in self.positions:
            fits = np.shape(outputs[k]) == np.shape(like[k])
            block = np.asarray(outputs[k] if fits else np.full(np.shape(like[k]), np.nan), float)
            blocks.append(block.reshape(rows, block.size // max(rows, 1)))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)

    def parts(self, matrix: Any, like: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        start = 0
        for k in self.positions:
            example = np.asarray(like[k])
            stop = start + example.size // len(matrix)
            block, start = matrix[:, start:stop].reshape(example.shape), stop
            yield k, (block if example.dtype.kind == "f" else np.rint(block)).astype(example.dtype)


def slopes_among(
    function: Function, outputs: Sequence[Value], own: range, is_gradient: bool
) -> list[Slopes]:
    """`own` are the positions of the function's own derivatives. Inner ones may reach any other."""
    marks: dict[Any, list[Value]] = defaultdict(list)
    for op in function.walk():
        if op.primitive is doubts.derivative:
            marks[(op.location, op.attributes["of"]), op.attributes["axes"]].append(op.result)
    reached = {key: Dependence(function, values) for key, values in marks.items()}
    groups: dict[Any, dict[int, int]] = defaultdict(dict)
    for k, x in enumerate(outputs):
        if k in own:
            groups["own" if is_gradient else k][k] = x.ndim if is_gradient else 0
        elif sources := [key for key, values in reached.items() if x in values]:
            counts = [axes for _, axes in sources if axes is not None]
            key = frozenset(source for source, _ in sources) if counts else k
            groups[key][k] = min(max(counts, default=0), x.ndim)
    return [Slopes(tuple(group), tuple(group.values())) for group in groups.values()]
